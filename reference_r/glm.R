# Linear and generalised linear models: stats, MASS::glm.nb, and sandwich for robust errors.

source("families.R", local = TRUE)

fitter <- function(model) {
  call_model <- model_caller(model)
  function(...) {
    if (model$linear) return(call_model(stats::lm, list()))
    if (model$family == "negbin" && is.null(list(...)$family)) return(call_model(MASS::glm.nb, list(link = model$link)))
    call_model(stats::glm, modifyList(list(family = as_family(model)), list(...)))
  }
}

# A smaller epsilon would also change which columns count as aliased, so restart until nothing moves instead.
converge <- function(model, family, start) {
  for (restart in 1:200) {
    fit <- fitter(model)(family = family, start = unname(replace(start, is.na(start), 0)))
    moved <- abs(coef(fit) - start) / sqrt(diag(vcov(fit)))
    start <- coef(fit)
    if (all(moved < 1e-9, na.rm = TRUE)) break
  }
  fit
}

# Alternates between beta and theta, unless the Poisson fit leaves no overdispersion.
converge_negbin <- function(model, start) {
  fit <- converge(model, poisson(model$link), start)
  theta <- Inf
  if (sum(fit$prior.weights * ((fit$y - fitted(fit))^2 - fit$y)) > 0) for (round in 1:200) {
    previous <- theta
    theta <- MASS::theta.ml(fit$y, fitted(fit), sum(fit$prior.weights), fit$prior.weights, limit = 100, eps = 1e-9)
    fit <- converge(model, as_family(model, c(theta)), coef(fit))
    if (abs(previous / theta - 1) < 1e-9) break
  }
  structure(modifyList(fit, list(theta = c(theta))), class = c("negbin", class(fit)))
}

covariance_of <- function(model, fit) {
  if (is.null(model$robust)) return(vcov(fit, complete = FALSE))
  clusters <- model_caller(model)(cluster_values, NULL)[as.integer(rownames(model.frame(fit)))]
  if (is.null(clusters)) return(sandwich::vcovHC(fit, type = model$robust))
  sandwich::vcovCL(fit, cluster = as.integer(factor(clusters)), type = model$robust)
}

quantities <- function(model, fit, loglik = as.numeric(logLik(fit))) {
  estimates <- coef(fit, complete = FALSE)
  covariance <- covariance_of(model, fit)
  fixed_scale <- model$family %in% c("binomial", "poisson", "negbin")
  dispersion <- if (fixed_scale) 1 else sum(residuals(fit, "pearson")^2) / df.residual(fit)
  p <- 2 * pt(-abs(estimates) / sqrt(diag(covariance)), if (fixed_scale) Inf else df.residual(fit))
  eta <- if (model$linear) fitted(fit) else fit$linear.predictors
  weights <- if (is.null(fit$weights)) 1 else fit$weights
  shares <- if (model$linear) suppressWarnings(summary(fit))
  c(row_quantities(fit), coefficient_quantities(estimates, covariance),
    likelihood_quantities(loglik, length(estimates) + model$family %in% c("gaussian", "gamma", "negbin"), nobs(fit)),
    dispersion_quantity(fit$theta, fitted(fit)),
    list(p_value = p_quantity(p, as.character(names(estimates))),
         deviance = quantity(deviance(fit), deviance(fit) + dispersion),
         dispersion = quantity(dispersion, dispersion),
         fitted = quantity(unname(fitted(fit)), mean_unit(fit, eta, sqrt(dispersion / sum(weights + 0 * eta)))),
         null_deviance = if (!model$linear) quantity(fit$null.deviance, fit$null.deviance + dispersion),
         r_squared = if (model$linear) quantity(c(plain = shares$r.squared, adjusted = shares$adj.r.squared))))
}

independent_quantities <- function(model, fit) {
  if (model$linear && !is.null(fit$offset)) {
    w <- if (is.null(fit$weights)) rep(1, nobs(fit)) else fit$weights
    y <- fitted(fit) + residuals(fit) - fit$offset
    intercept <- attr(terms(fit), "intercept")
    left <- deviance(fit) / sum(w * (y - intercept * weighted.mean(y, w))^2)
    shares <- c(plain = 1 - left, adjusted = 1 - left * (nobs(fit) - intercept) / df.residual(fit))
    return(list(r_squared = c(quantity(shares), fault = "lm-offset-r-squared")))
  }
  if (model$family == "binomial") {
    response <- model.response(model.frame(fit))
    trials <- if (is.matrix(response)) rowSums(response) else 1
    loglik <- sum(density_of("binomial", fit$y, fit$prior.weights, trials)(fitted(fit)))
    lapply(likelihood_quantities(loglik, fit$rank, nobs(fit)), c, fault = "binomial-rounds-weights")
  }
}

audit <- function(model) {
  fit <- NULL
  default <- observe(quantities(model, fit <- fitter(model)()))
  tight <- if (model$linear) default else observe({
    start <- if (is.null(fit)) model$beta else coef(fit) # R needs starting values for some links.
    if (model$family == "negbin") {
      fit <- converge_negbin(model, start)
      quantities(model, fit, sum(density_of("negbin", fit$y, fit$prior.weights, 1, fit$theta)(fitted(fit))))
    } else {
      quantities(model, fit <- converge(model, as_family(model), start))
    }
  })
  reason <- "a quasi family has no likelihood"
  answers(c("MASS", "sandwich"), default, tight, independent = if (!is.null(fit)) independent_quantities(model, fit),
          unavailable = if (startsWith(model$family, "quasi")) list(loglik = reason, aic = reason, bic = reason))
}

benchmark <- function(model) {
  fit <- fitter(model)
  timed(function() { fitted <- fit(); vcov(fitted); fitted }, logLik)
}
