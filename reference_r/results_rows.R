# Residuals, leverages, influence and the model matrix.

source("results.R", local = TRUE)

fitted_means <- function(fit, model) {
  own <- audited(model, "fitted")
  if (length(own)) return(own)
  if (model$script == "svymix.R") {
    if (is_linearised(model)) return(NULL)
    eta <- survey_effects(fit, model)$eta
    return(quantity(family_of(fit)$linkinv(eta), abs(family_of(fit)$mu.eta(eta)) * sigma_of(fit, model)))
  }
  if (!startsWith(model$script, "ace") || fit$link != "identity") return(NULL)
  fixed <- coded(fixed_formula(fit, model), model)
  x <- fixed$x[, names(coef(fit)), drop = FALSE]
  units <- with(audited(model, "estimate"), scale[match(names(coef(fit)), terms)])
  if (!anyNA(c(x, units))) quantity(x %*% coef(fit) + fixed$offset, abs(x) %*% units)
}

result_fitted <- function(fit, model) {
  own <- fitted_means(fit, model)
  if (is.null(own)) return(unavailable("fitted", "R has no fitted values for this model"))
  own$independent <- model$audited()$independent$fitted
  from(package_of(fit), list(fitted = own))
}

# For a fit that R has no object for: the residuals of its family at its fitted means.
calculated_residuals <- function(fit, model) {
  y <- eval(fit$formula[[2]], raw_data(model), globalenv())
  y <- if (NCOL(y) > 1) y[used_rows(model), , drop = FALSE] else y[used_rows(model)]
  w <- if (model$script == "geeglm.R") row_option(model, "weights", 1) else 1
  if (is.matrix(y)) w <- w * rowSums(y)
  if (!is.numeric(y) && !is.logical(y)) y <- as.integer(factor(y)) > 1
  y <- if (is.matrix(y)) y[, 1] / rowSums(y) else as.numeric(y)
  mu <- fitted_means(fit, model)$values
  if (!length(mu) || !model$script %in% c("svymix.R", "geeglm.R", "sor.R", "ace.R", "ace_bayes.R")) return(NULL)
  if (model$script == "sor.R") { # Sampling changes the variances too.
    variances <- rep_len(fit$stages$v, length(mu))[order(fit$sample$rows)]
    return(list(pearson = (y - mu) * sigma_of(fit, model) / sqrt(variances), response = y - mu))
  }
  if (startsWith(model$script, "ace")) return(list(response = y - mu))
  family <- do.call(sub("gamma", "Gamma", tolower(c(model$given$family, "gaussian")[1])), list(link = fit$link))
  found <- list(response = y - mu, pearson = (y - mu) * sqrt(w / family$variance(mu)),
                deviance = sign(y - mu) * sqrt(pmax(family$dev.resids(y, mu, w + 0 * y), 0)),
                working = (y - mu) / family$mu.eta(family$linkfun(mu)))
  if (model$script == "geeglm.R") found[2:1] else found
}

# A residual is as precise as its fitted value, which matters where the fit is all but exact.
residual_unit <- function(values, fit, model, type) {
  fitted <- fitted_means(fit, model)
  if (model$script == "ace_bayes.R") return(fitted$scale)
  is_weighted <- isTRUE(type %in% c("pearson", "deviance"))
  is_normal <- inherits(fit, "estimated") && fit$link == "identity" || identical(family_of(fit)$family, "gaussian")
  unit <- fitted$scale + 1e-7 * max(abs(c(fitted$values, 0)))
  if (is_normal && is_weighted && !inherits(fit, "estimated")) unit <- unit * sqrt(row_option(model, "weights", 1))
  abs(values) + median(abs(values)) + if (length(unit) && (is_normal || type == "response")) unit else 1
}

result_residuals <- function(fit, model, type = NULL, scaled = FALSE) {
  if (!is.null(model$audited()$independent$fitted)) {
    return(unavailable("residuals", "R's fitted values have a known fault here"))
  }
  if (inherits(fit, "estimated")) {
    by_type <- calculated_residuals(fit, model)
    type <- c(type, names(by_type), "response")[1]
    if (is.null(values <- by_type[[type]])) return(unavailable("residuals", "R has no such residuals for this model"))
  } else {
    values <- on_used_rows(do.call(residuals, c(list(fit), type = type)), fit, model)
    is_linear <- class(fit)[1] == "lm" || inherits(fit, "lmerMod")
    type <- c(type, if (is_linear) "response" else "deviance")[1]
  }
  sigma <- if (scaled) sigma_of(fit, model) else 1
  found <- quantity(unname(values) / sigma, residual_unit(values, fit, model, type) / sigma)
  found$absent <- audited(model, "fitted")$absent
  from(package_of(fit), list(residuals = found))
}

result_hatvalues <- function(fit, model) {
  values <- suppressWarnings(hatvalues(fit))
  # lm's leverages already leave out the rows of zero weight.
  if (length(values) != length(used_rows(model))) values <- on_used_rows(values, fit, model)
  found <- from(package_of(fit), list(leverage = quantity(unname(values))))
  if (!inherits(fit, "glmerMod") || model$run == "default") return(found)
  own <- weights(fit, type = "working") * predictor_variances(fit, lme4::getME(fit, "X"), lme4::getME(fit, "Z"))
  with_counterparts(found, list(leverage = quantity(unname(own))), "lme4-leverages")
}

result_model_matrix <- function(fit, model) {
  x <- if (inherits(fit, "estimated")) coded(fixed_formula(fit, model), model)$x else model.matrix(fit)
  x <- x[match(used_rows(model), as.integer(rownames(x))), names(coefficients_of(fit)), drop = FALSE]
  from("stats", list(model_matrix = quantity(c(x), apply(abs(x), 2, max)[col(x)], colnames(x)[col(x)])))
}

# The coefficients and their errors from a fit without some rows.
refitted_without <- function(model, rows) {
  kept <- seq_len(nrow(raw_data(model))) %in% setdiff(used_rows(model), rows)
  model$vectors$`(kept)` <- list(kind = "logical", values = as.numeric(kept))
  model$row_options$subset <- "`(kept)`"
  fit <- model$functions$fits(model)[[model$run]]$value
  if (is.null(fit)) return(NULL)
  beta <- coefficients_of(fit)
  covariance <- if (is.null(attr(fit, "covariance"))) vcov(fit) else attr(fit, "covariance")
  list(beta = beta, errors = setNames(sqrt(diag(as.matrix(covariance))), rownames(covariance))[names(beta)])
}

# `unit` is the expression that gives each row's group, or NULL for single rows. `extra` has it if the model does not.
result_influence <- function(fit, model, unit = NULL, extra = NULL) {
  estimates <- estimates_of(fit, model)
  beta <- estimates$beta
  rows <- used_rows(model)
  labels <- if (is.null(unit)) rows else group_labels(as_language(unit), c(raw_data(model), extra))[rows]
  groups <- split(rows, factor(labels, unique(labels)))
  is_plain <- class(fit)[1] == "lm" && is.null(c(unit, model$given$robust))
  if (is_plain) { # R's own have the opposite sign: with the row, less without it.
    changes <- -dfbeta(fit)[, names(beta), drop = FALSE]
    standardised <- -dfbetas(fit)[, names(beta), drop = FALSE]
    # R's dfbetas keeps the row's share of the cross-products in the error.
    unscaled <- rep(diag(estimates$covariance) / sigma(fit)^2, each = length(rows))
    residuals <- weighted.residuals(fit)
    standardised <- standardised / sqrt(1 + changes^2 * (1 - hatvalues(fit)) / residuals^2 / unscaled)
    distances <- cooks.distance(fit)
  } else {
    refits <- lapply(groups, function(own) observe(refitted_without(model, own))$value)
    part <- function(name) do.call(rbind, lapply(refits, function(own) {
      if (identical(names(own$beta), names(beta))) own[[name]] else NA * beta
    }))
    changes <- sweep(part("beta"), 2, beta)
    standardised <- changes / part("errors")
    scaled <- sweep(changes, 2, sqrt(diag(estimates$covariance)), `/`)
    distances <- rowSums(scaled %*% solve(cov2cor(estimates$covariance)) * scaled) / length(beta)
    if (grepl("|", model$formula, fixed = TRUE)) { # As lme4 scales them.
      distances <- distances * if (length(groups) > length(beta)) 1 - length(beta) / length(groups) else NA
    }
  }
  columns <- c(paste("dfbeta", names(beta)), paste("dfbetas", names(beta)), "cooks_distance")
  values <- cbind(changes, standardised, distances)
  units <- c(sqrt(diag(estimates$covariance))[col(changes)], 1 + abs(c(standardised, distances)))
  terms <- paste(columns[col(values)], names(groups), sep = ", ")
  from(if (is_plain) "stats" else OWN_CODE, list(influence = quantity(c(values), units, terms)))
}
