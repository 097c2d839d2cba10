# Running OpenMx to its full precision.

library(OpenMx)
mxOption(key = "Number of Threads", value = 1)

run <- function(model, ...) mxRun(mxModel(model, ...), silent = TRUE, suppressWarnings = TRUE)

evaluate_at <- function(model, x) {
  run(omxSetParameters(model, names(x), values = x), mxComputeOnce("fitfunction", "fit"))
}

run_by_default <- function(model) {
  fit <- run(model)
  if (fit$output$status$code) message("OpenMx ended with status ", fit$output$status$code, ".")
  list(x = coef(fit), covariance = vcov(fit), deviance = fit$output$fit)
}

# Newton steps from a model's values, whose parameters should be of order one.
polish <- function(model) {
  x <- coef(model)
  derivatives <- function(...) {
    steps <- list(mxComputeOnce("fitfunction", "fit"), mxComputeNumericDeriv(...), mxComputeReportDeriv())
    run(omxSetParameters(model, names(x), values = x), mxComputeSequence(steps))$output
  }
  decrement <- Inf
  for (iteration in 1:10) { # The Hessian needs a longer step than OpenMx's default, and the gradient does not.
    if (decrement > 1e-8) covariance <- 2 * MASS::ginv(derivatives(stepSize = 1e-5)$hessian)
    found <- derivatives(stepSize = 3e-7, hessian = FALSE)
    if ((decrement <- sum(found$gradient * covariance %*% found$gradient)) < 1e-10) break
    x <- x - c(covariance %*% found$gradient) / 2
  }
  list(x = x, covariance = covariance, deviance = found$fit)
}

# The covariance of a function of the parameters.
delta_method <- function(fit, f) {
  steps <- diag(1e-3 * sqrt(diag(fit$covariance)) + 1e-12, length(fit$x))
  slopes <- apply(steps, 2, function(step) (f(fit$x + step) - f(fit$x - step)) / (2 * max(step)))
  slopes %*% fit$covariance %*% t(slopes)
}

HESSIAN_NOISE <- "OpenMx's default step for the Hessian leaves rounding noise"
