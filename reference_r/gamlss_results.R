# The results of gamlss and lms. `fit$object` is gamlss's own, and `fit$read` has the rows that it was given.

# Each parameter at new rows, with NA for incomplete ones. predictAll is also what centiles.pred calls.
parameters_at <- function(fit, rows) {
  if (is.null(rows)) return(lapply(fitted_values(fit$object), `[`, fit$read$first))
  columns <- Map(function(equation, i) plain_columns(equation$at(rows), equation, i),
                 fit$read$equations, seq_along(fit$read$equations))
  # gamlss takes no missing values, so those of a fitted row stand in.
  plain <- do.call(cbind, columns)
  plain[] <- Map(function(own, fitted) replace(own, is.na(own), fitted[1]), plain, fit$read$data[names(plain)])
  values <- if (inherits(fit$object, "lms")) {
    ages <- eval(fit$age_expression, rows)
    predict(fit$object, newdata = replace(ages, is.na(ages), fit$object$xvar[1]))
  } else {
    assign(".gamlss_data", fit$read$data, globalenv())
    silently(predictAll(fit$object, plain, data = fit$read$data[names(plain)]))
  }
  Map(function(own, given) replace(unname(own), !complete.cases(given), NA), values[fit$object$parameters], columns)
}

# The error with which one row would determine each parameter's linear predictor.
link_unit <- function(fit, name) {
  used <- fit$object$weights > 0
  median(fit$object[[paste0(name, ".wt")]][used])^-0.5
}

link_part <- function(fit, name, part) get(fit$object$family[1])()[[paste0(name, ".", part)]]

parameter_units <- function(fit, values) Map(function(own, name) {
  link_unit(fit, name) * abs(link_part(fit, name, "dr")(link_part(fit, name, "linkfun")(own))) + 0 * own
}, values, names(values))

without_infinite_tau <- function(found, fit, names) {
  without(found, names == "tau" & has_infinite_tau(fit$object), "tau has no finite estimate")
}

result_centiles <- function(fit, model, ages, cent = c(3, 50, 97), at = NULL) {
  values <- parameters_at(fit, rows_at(fit$read$age, ages, at))
  found <- centiles_of(fit$object$family[1], values, unlist(cent) / 100)
  list(centiles = cell_quantity(found$values, found$scale, age_labels(fit$read$age, ages), unlist(cent)))
}

result_zscores <- function(fit, model, newdata = NULL) {
  family <- fit$object$family[1]
  values <- parameters_at(fit, newdata)
  y <- if (is.null(newdata)) fit$object$y[fit$read$first] else eval(fit$read$response, newdata)
  known <- complete.cases(y, list2DF(values))
  list(rows = quantity(if (is.null(newdata)) fit$rows else which(known)),
       zscores = zscore_quantity(family, y[known], lapply(values, `[`, known)))
}

result_residuals <- function(fit, model, ...) result_zscores(fit, model)

result_fitted <- function(fit, model, equation = "mu") {
  values <- parameters_at(fit, NULL)[equation]
  found <- quantity(values[[1]], parameter_units(fit, values)[[1]])
  list(rows = quantity(fit$rows), prediction = without_infinite_tau(found, fit, rep(equation, length(fit$rows))))
}

result_predict <- function(fit, model, newdata = NULL, type = "response", level = 0.95, ...) {
  values <- parameters_at(fit, newdata)
  known <- rowSums(!is.na(list2DF(values))) > 0
  table <- do.call(rbind, Map(name = names(values), equation = fit$read$equations, f = function(name, equation) {
    x <- if (is.null(newdata)) equation$x[fit$read$first, , drop = FALSE] else equation$at(newdata)$x
    x <- x[known, colnames(equation$x), drop = FALSE]
    own <- fit$parameter == name
    eta <- link_part(fit, name, "linkfun")(values[[name]][known])
    error <- replace(sqrt(rowSums(x %*% fit$whole_covariance[own, own] * x)), is.na(eta), NA)
    back <- if (type == "link") identity else link_part(fit, name, "linkinv")
    slope <- if (type == "link") 1 else abs(link_part(fit, name, "dr")(eta))
    reach <- qnorm((1 + level) / 2) * error
    data.frame(name, fit = back(eta), se_fit = slope * error, lwr = back(eta - reach), upr = back(eta + reach),
               unit = slope * link_unit(fit, name), row.names = NULL)
  }))
  column <- function(names, scale) {
    found <- quantity(unlist(table[names]), scale, c(outer(table$name, names, paste, sep = ", ")))
    without_infinite_tau(found, fit, rep(table$name, length(names)))
  }
  c(list(rows = quantity(if (is.null(newdata)) fit$rows else which(known)), prediction = column("fit", table$unit)),
    from(OWN_CODE, list(prediction_error = column("se_fit", table$se_fit),
                        prediction_limits = column(c("lwr", "upr"), table$se_fit))))
}

result_lms_table <- function(fit, model, ages, at = NULL) {
  values <- parameters_at(fit, rows_at(fit$read$age, ages, at))
  columns <- unname(c(mu = "M", sigma = "S", nu = "L", tau = "T")[names(values)])
  found <- cell_quantity(unlist(values), unlist(parameter_units(fit, values)), age_labels(fit$read$age, ages), columns)
  list(prediction = without_infinite_tau(found, fit, rep(names(values), lengths(values))))
}

result_edf <- function(fit, model) list(edf = edf_quantity(fit$object))

result_smooths <- function(fit, model) {
  smooths <- unlist(lapply(fit$object$parameters, smooths_of, fit = fit$object), recursive = FALSE)
  terms <- fit$labels[unlist(lapply(fit$read$equations, `[[`, "smooth"))]
  terms <- sub("^pb", "mu: pb", terms)
  edf <- vapply(smooths, `[[`, 1, "edf")
  lambda <- vapply(smooths, `[[`, 1, "lambda")
  # Near a straight line, lambda is inversely proportional to the little that edf exceeds 2 by.
  list(edf = quantity(edf, 1, terms), lambda = quantity(lambda, lambda * pmax(1, 1 / abs(edf - 2)), terms))
}

# gamlss repeats each residual by its whole weight.
residual_ages <- function(fit) with(fit$read, if (all(data$w == round(data$w))) rep(ages, data$w) else ages)

limit_quantity <- function(limits) quantity(c(t(limits)), max(abs(limits)))

result_q_stats <- function(fit, model, groups = 10) {
  table <- Q.stats(fit$object, residual_ages(fit), n.inter = groups, plot = FALSE, digits.xvar = 12)
  own <- head(table, -3)
  totals <- tail(table, 3)[, 1:4]
  moments <- colnames(totals)
  limits <- do.call(rbind, lapply(strsplit(rownames(own), " to "), as.numeric))
  list(age_limits = limit_quantity(limits), groups = quantity(unname(own[, "N"])),
       zscores = cell_quantity(own[, 1:4], sqrt(own[, "N"]), seq_len(nrow(own)), moments),
       statistic = cell_quantity(totals[1, ], pmax(totals[1, ], 1), "Q", moments),
       edf = cell_quantity(totals[2, ], 1, "df", moments),
       p_value = p_quantity(totals[3, ], paste0("p_value, ", moments)))
}

result_worm <- function(fit, model, groups = 4) {
  assign(".gamlss_ages", residual_ages(fit), globalenv()) # wp looks for its variable there.
  found <- silently(wp(resid = residuals(fit$object), xvar = .gamlss_ages, n.inter = groups))
  list(age_limits = limit_quantity(found$classes),
       zscores = cell_quantity(found$coef, 1, seq_len(nrow(found$coef)), paste0("b", 0:3)))
}
