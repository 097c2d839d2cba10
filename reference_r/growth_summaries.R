# What the summaries of both growth models print beside their estimates.

# Deviations and correlations, in the units that their variances imply. `pairs` places the first variances in a matrix.
sdcor_quantity <- function(variance, pairs) {
  values <- sqrt(abs(variance$values))
  scale <- variance$scale / pmax(2 * values, 0.01 * sqrt(variance$scale))
  own <- which(pairs[, 1] == pairs[, 2])
  between <- which(pairs[, 1] != pairs[, 2])
  product <- values[own[pairs[between, 1]]] * values[own[pairs[between, 2]]]
  values[between] <- variance$values[between] / product
  scale[between] <- 2 * variance$scale[between] / product
  undefined <- seq_along(values) %in% between & !(scale < 1e4)
  without(quantity(values, scale, variance$terms), undefined, "a variance is zero, so its correlations have no value")
}

criteria_quantities <- function(fit, observations) {
  found <- likelihood_quantities(fit$loglik, fit$npar, fit$sample_size)
  c(found, list(deviance = quantity(-2 * fit$loglik, found$aic$scale), df_residual = quantity(observations - fit$npar)))
}
