# A twin model's results by row. Its model matrix has gaps filled from the co-twin, and NA in those that are modelled.

source("results_predictions.R", local = TRUE)

# `fit$precision` is the unit of a comparison, in standard errors.
linear_predictor <- function(fit, rows = fit$twins) {
  x <- rows$x[, names(coef(fit)), drop = FALSE]
  errors <- unname(sqrt(rowSums(x %*% vcov(fit) * x)))
  list(eta = c(x %*% coef(fit)) + rows$offset, errors = errors, unit = fit$precision * errors, x = x)
}

fitted_quantity <- function(fit) with(linear_predictor(fit), quantity(eta[!is.na(eta)], unit[!is.na(eta)]))

result_predict <- function(fit, model, newdata = NULL, type = NULL, se_fit = FALSE, interval = NULL, level = 0.95,
                           ...) {
  rows <- if (is.null(newdata)) fit$twins else coded(fit$formula, model, like_fitted(newdata, model))
  asked <- list(type = type, se_fit = se_fit, interval = interval, level = level)
  from_both(fit, function(own) {
    found <- prediction_quantities(own, model, asked, linear_predictor(own, rows))
    if (se_fit) found$prediction_error$scale <- own$precision * found$prediction_error$scale
    from(OWN_CODE, found)
  })
}

result_residuals <- function(fit, model, ...) {
  linear <- linear_predictor(fit)
  from(OWN_CODE, list(residuals = quantity(fit$twins$y + fit$twins$offset - linear$eta, linear$unit)))
}

result_model_matrix <- function(fit, model) {
  x <- fit$twins$x
  from("stats", list(model_matrix = quantity(x, apply(abs(x), 2, max, na.rm = TRUE)[col(x)], colnames(x)[col(x)])))
}
