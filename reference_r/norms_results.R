# The results of growth_norms. `fit$values` has the estimates, and `fit$sample` the children.

# Each row's mean, and its columns of the random term.
curves_at <- function(fit, rows) {
  fixed <- fit$sample$fixed_at(rows)
  list(mean = c(fixed$x[, names(coef(fit)), drop = FALSE] %*% coef(fit) + fixed$offset),
       z = fit$sample$random_at(rows)$x)
}

curves_by_age <- function(fit, ages, at) curves_at(fit, rows_at(fit$sample$age, ages, at))

# Their change over an interval, or their slope.
changes <- function(fit, ages, at, interval = NULL) {
  between <- function(from, to) Map(`-`, curves_by_age(fit, ages + to, at), curves_by_age(fit, ages + from, at))
  if (length(interval)) return(between(0, interval))
  step <- 1e-6 * diff(range(as.numeric(fit$sample$ages)))
  lapply(between(-step, step), `/`, 2 * step)
}

deviations <- function(fit, z, errors) sqrt(rowSums((z %*% fit$values$root)^2) + errors * fit$values$error)

result_centiles <- function(fit, model, ages, cent = c(3, 50, 97), at = NULL) {
  curves <- curves_by_age(fit, ages, at)
  spread <- deviations(fit, curves$z, 1)
  values <- curves$mean + outer(spread, qnorm(unlist(cent) / 100))
  if (length(power <- fit$power)) {
    values <- if (power == 0) exp(values) else exp(log1p(ifelse(power * values > -1, power * values, NA)) / power)
    spread <- spread * values^(1 - power)
  }
  list(centiles = cell_quantity(values, spread, age_labels(fit$sample$age, ages), unlist(cent)))
}

result_zscores <- function(fit, model, newdata = NULL) {
  if (is.null(newdata)) return(list(rows = quantity(fit$rows), zscores = quantity(fit$zscores)))
  curves <- curves_at(fit, newdata)
  y <- box_cox(eval(fit$formula[[2]], newdata), fit$power)
  valued_rows("zscores", (y - curves$mean) / deviations(fit, curves$z, 1))
}

result_velocity_norms <- function(fit, model, ages, cent = c(3, 50, 97), interval = NULL, at = NULL) {
  change <- changes(fit, unlist(ages), at, interval)
  spread <- deviations(fit, change$z, if (length(interval)) 2 else 0)
  values <- change$mean + outer(spread, qnorm(unlist(cent) / 100))
  unit <- spread + sqrt(c(change$z^2 %*% fit$units))
  list(centiles = cell_quantity(values, unit, age_labels(fit$sample$age, ages), unlist(cent)))
}

result_children <- function(fit, model, age = 0, at = NULL) {
  d <- fit$sample
  z <- c(curves_by_age(fit, age, at)$z)
  slopes <- changes(fit, unlist(age), at)
  table <- cbind(sampled = d$sampled, level = c(fit$effects %*% z),
                 velocity = slopes$mean + c(fit$effects %*% c(slopes$z)), weight = if (d$weighted) d$w * d$sampled)
  units <- cbind(0, sqrt(sum(z^2 * fit$units)), sqrt(sum(slopes$z^2 * fit$units)), d$w)[, seq_len(ncol(table))]
  list(ranef = cell_quantity(table, units, names(d$own), colnames(table)))
}

own_residuals <- function(fit) with(fit$sample, c(fit$response - x %*% coef(fit)) - rowSums(z * fit$effects[child, ]))

result_residuals <- function(fit, model, type = "response", scaled = FALSE) {
  sigma <- sqrt(fit$values$error)
  unit <- if (scaled) sigma else 1
  list(rows = quantity(fit$rows), residuals = quantity(unname(own_residuals(fit)) / unit, sqrt(fit$units[1]) / unit))
}

result_fitted <- function(fit, model, ...) {
  values <- fit$response + fit$sample$offset - own_residuals(fit)
  list(rows = quantity(fit$rows), fitted = quantity(unname(values), sqrt(fit$units[1])))
}

# The terms in age give way to a polynomial, and the power is held.
result_degree_tests <- function(fit, model, highest = 4) {
  layout <- terms(fit$formula)
  age <- fit$sample$age
  others <- c(Filter(function(label) !age %in% all.vars(str2lang(label)), labels(layout)),
              vapply(as.list(attr(layout, "variables"))[-1][attr(layout, "offset")], deparse1, ""),
              paste0("(", deparse1(reformulas::findbars(as_language(model$formula))[[1]]), ")"))
  model$given["boxcox"] <- list(fit$power)
  refits <- lapply(seq_len(highest), function(degree) {
    changed <- reformulate(c(sprintf("poly(`%s`, %d)", age, degree), others), fit$formula[[2]])
    model$given$formula <- deparse1(changed)
    fit_norms(typed_norms(model))
  })
  loglik <- vapply(refits, `[[`, 1, "loglik")
  bic <- vapply(refits, function(own) log(own$sample_size) * own$npar - 2 * own$loglik, 1)
  statistic <- c(NA, 2 * diff(loglik))
  if (fit$sample$weighted) {
    bic[] <- NA
    for (i in seq_len(highest)[-1]) statistic[i] <- coef(refits[[i]])[i + 1]^2 / vcov(refits[[i]])[i + 1, i + 1]
  }
  degrees <- as.character(seq_len(highest))
  unit <- pmax(1, abs(loglik) / 1e5)
  list(loglik = quantity(loglik, unit, degrees), bic = quantity(bic, 2 * unit, degrees),
       statistic = quantity(statistic, pmax(statistic, 1), degrees),
       p_value = p_quantity(pchisq(statistic, 1, lower.tail = FALSE), degrees))
}
