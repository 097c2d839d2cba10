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

# R's iteration takes its steps unchecked, and large weights can throw it off.
converge_or_restart <- function(model, start) {
  own <- observe(converge(model, as_family(model), start))
  restarted <- if (is.null(own$value) || deviance(own$value) > model$deviance * (1 + 1e-6) + 1e-6) {
    converge(model, as_family(model), model$beta)
  }
  if (is.null(restarted) || isTRUE(deviance(restarted) >= c(own$value$deviance, Inf)[1])) {
    for (said in own$said) message(said)
    return(own$value)
  }
  message(
    "R's iteration diverged from its own start. ",
    "Its deviance is lower at pyport's estimates, so it was restarted there."
  )
  restarted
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
  found <- c(row_quantities(fit), coefficient_quantities(estimates, covariance),
    likelihood_quantities(loglik, length(estimates) + model$family %in% c("gaussian", "gamma", "negbin"), nobs(fit)),
    dispersion_quantity(fit$theta, fitted(fit)),
    list(p_value = p_quantity(p, as.character(names(estimates))),
         deviance = quantity(deviance(fit), deviance(fit) + dispersion),
         dispersion = quantity(dispersion, dispersion),
         fitted = quantity(unname(fitted(fit)), mean_unit(fit, eta, sqrt(dispersion / sum(weights + 0 * eta)))),
         null_deviance = if (!model$linear) quantity(fit$null.deviance, fit$null.deviance + dispersion),
         r_squared = if (model$linear) quantity(c(plain = shares$r.squared, adjusted = shares$adj.r.squared))))
  if (!is.null(model$robust)) { # Where the scores cancel, as within a single cluster, only rounding is left.
    plain <- sqrt(diag(suppressWarnings(vcov(fit, complete = FALSE))))
    zero <- abs(diag(covariance)) < 1e-14 * plain^2
    found$estimate$scale[zero] <- plain[zero]
    found <- without_terms(found, zero, "the sandwich is zero to rounding", c("std_error", "p_value"))
  }
  without_separated(model, found, model.matrix(fit)[, !is.na(coef(fit)), drop = FALSE], fit$y, fitted(fit))
}

# Fisher scoring from R's estimates, with both tails on the log scale.
unclamped <- function(model, fit, trials) {
  tails <- switch(model$link,
    logit = function(eta) plogis(cbind(eta, -eta), log.p = TRUE),
    probit = function(eta) pnorm(cbind(eta, -eta), log.p = TRUE),
    cloglog = function(eta) cbind(log(-expm1(-exp(eta))), -exp(eta))
  )
  log_slope <- switch(model$link,
    logit = function(eta) dlogis(eta, log = TRUE),
    probit = function(eta) dnorm(eta, log = TRUE),
    cloglog = function(eta) eta - exp(eta)
  )
  x <- model.matrix(fit)[, !is.na(coef(fit)), drop = FALSE]
  x <- x %*% (back <- to_unit(x))
  counts <- fit$prior.weights * cbind(fit$y, 1 - fit$y)
  beta <- coef(fit, complete = FALSE)
  eta <- fit$linear.predictors
  loglik <- function(eta) sum(ifelse(counts > 0, counts * tails(eta), 0))
  for (iteration in 1:2000) {
    scores <- ifelse(counts > 0, counts * exp(log_slope(eta) - tails(eta)), 0) %*% c(1, -1)
    inverse <- solve(crossprod(x, x * fit$prior.weights * exp(2 * log_slope(eta) - rowSums(tails(eta)))))
    step <- c(inverse %*% crossprod(x, scores))
    if (max(abs(step) / sqrt(diag(inverse))) < 1e-8) break
    while (loglik(eta + x %*% step) < loglik(eta) - 1e-13 * abs(loglik(eta))) step <- step / 2
    beta <- beta + c(back %*% step)
    eta <- eta + c(x %*% step)
  }
  covariance <- back %*% inverse %*% t(back)
  deviance <- 2 * (sum(ifelse(counts > 0, counts * log(counts / fit$prior.weights), 0)) - loglik(eta))
  saturated <- sum(density_of("binomial", fit$y, fit$prior.weights, trials)(fit$y))
  c(coefficient_quantities(beta, covariance), likelihood_quantities(saturated - deviance / 2, fit$rank, nobs(fit)),
    list(p_value = p_quantity(2 * pnorm(-abs(beta) / sqrt(diag(covariance)))),
         deviance = quantity(deviance, deviance + 1),
         fitted = quantity(unname(exp(tails(eta)[, 1])), mean_unit(fit, eta, sqrt(1 / sum(fit$weights))))))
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
    margins <- pmin(fitted(fit), 1 - fitted(fit))
    if (any(margins < ifelse(abs(fit$y - fitted(fit)) > 1e-6, 1e-8, 1e-13)) && !model$separated) {
      exact <- observe(unclamped(model, fit, trials))$value
      if (!is.null(model$robust)) exact[c("std_error", "correlation", "p_value")] <- NULL
      return(lapply(exact, c, fault = "glm-clamps-probabilities"))
    }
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
      quantities(model, fit <- converge_or_restart(model, start))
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
