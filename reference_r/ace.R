# The audit of ace, and of its results, against OpenMx.

source("twin_models.R", local = TRUE)
source("twin_intervals.R", local = TRUE)
source("twin_comparisons.R", local = TRUE)
source("twin_rows.R", local = TRUE)

# OpenMx's parameters are not the user's, so its fit is restated. `errors` are NA for what a bound holds fixed.
restated <- function(model, twins, fit) {
  estimates <- fit$built$read(fit$x)
  covariance <- `dimnames<-`(delta_method(fit, fit$built$read), list(names(estimates), names(estimates)))
  fixed <- seq_len(ncol(twins$x))
  parts <- ncol(twins$x) + seq_len(nchar(model$components))
  shares <- estimates[parts + length(parts)]
  errors <- sqrt(diag(covariance))
  on_bound <- model$bounded & shares < 1e-8
  one_left <- sum(!on_bound) == 1
  pinned_shares <- parts[on_bound | one_left] + length(parts)
  errors[c(parts[on_bound], pinned_shares, parts[length(twins$categories) && one_left])] <- NA
  if (model$components == "ADE") errors[max(parts) + 4] <- errors[max(parts) + 3] # h2 is 1 - e2.
  units <- ifelse(is.na(errors), 0.05 * ifelse(seq_along(errors) %in% parts, sum(estimates[parts]), 1), errors)
  twin_estimates(model, twins, estimates[fixed], covariance[fixed, fixed, drop = FALSE],
                 all = estimates, errors = errors, units = setNames(units, names(estimates)), precision = 1,
                 openmx = fit)
}

fits <- function(model) {
  model <- as_twin_call(model)
  twins <- read_twins(model)
  default <- observe(restated(model, twins, fit_by_default(model, twins)))
  tight <- observe({
    fit <- restated(model, twins, fit_tightly(model, twins, model$estimates))
    if (length(twins$categories)) {
      disputed <- disagree(na.omit(fit$errors), na.omit(model$errors), 5e-5)
      fit$exact <- observe(restated(model, twins, exact_fit(fit$openmx, disputed)))$value
    }
    fit
  })
  answers("OpenMx", default, tight, causes = list(std_error = HESSIAN_NOISE, variance_error = HESSIAN_NOISE))
}

own_components <- function(fit) component_quantities(fit, fit$units)

quantities <- function(fit) {
  twins <- fit$twins
  count <- length(fit$openmx$x)
  likelihood <- likelihood_quantities(-fit$openmx$deviance / 2, count, length(twins$dz))
  statistic <- statistic_quantity(coef(fit), vcov(fit))
  values <- sum(vapply(fit$openmx$built$model$submodels, function(own) {
    if (is.null(own$data)) 0 else sum(!is.na(own$data$observed[own$expectation$dims]))
  }, 0))
  c(sample_quantities(twins), likelihood, coefficient_quantities(coef(fit), vcov(fit))["correlation"],
    own_components(fit), from(OWN_CODE, list(fitted = fitted_quantity(fit))),
    list(estimate = quantity(fit$all, fit$units), std_error = quantity(fit$errors, fit$units), statistic = statistic,
         p_value = p_quantity(2 * pnorm(-abs(statistic$values)), statistic$terms),
         deviance = quantity(fit$openmx$deviance, likelihood$aic$scale), df_residual = quantity(values - count)))
}

audit <- function(model, fitted = fits(model)) {
  exact <- fitted$tight$value$exact
  fitted$default <- then(fitted$default, quantities)
  fitted$tight <- then(fitted$tight, quantities)
  c(fitted, list(independent = if (length(exact)) lapply(quantities(exact), c, fault = INEXACT)))
}

result_tidy <- function(fit, model, ...) {
  from_both(fit, function(own) {
    c(quantities(own)[c("estimate", "std_error", "statistic", "p_value")], list(df = quantity(coef(own) + Inf)))
  })
}

result_components <- function(fit, model) from_both(fit, own_components)

benchmark <- function(model) {
  model <- as_twin_call(model)
  twins <- in_units(read_twins(model), FALSE)
  timed(function() run_by_default(twin_model(model, twins)$model), function(fit) -fit$deviance / 2)
}
