# Generalised linear mixed models in lme4. Where lme4 has no quadrature, `nested_quadrature` supplies the integral.

source("mixed.R", local = TRUE)
source("families.R", local = TRUE)
source("quadrature.R", local = TRUE)

fitter <- function(model) {
  call_model <- mixed_caller(model)
  function(...) {
    if (model$family == "negbin" && is.null(list(...)$family)) {
      return(call_model(lme4::glmer.nb, list(nAGQ = model$nagq)))
    }
    call_model(lme4::glmer, modifyList(list(family = as_family(model), nAGQ = model$nagq), list(...)))
  }
}

has_own_quadrature <- function(terms) length(terms) == 1 && length(terms[[1]]) == 1

# The deviance by `nested_integral`, from a fitted state of lme4's Laplace deviance. With b = root u and `root` upper
# triangular, the nodes do not depend on how the effects are centred or scaled.
nested_quadrature <- function(parts, count) {
  terms <- parts$reTrms
  owner <- attr(terms$flist, "assign")
  widths <- lengths(terms$cnms)
  in_order <- order(owner)
  columns <- do.call(rbind, Map(function(i, before) {
    data.frame(row = (terms$Gp[i] + 1):terms$Gp[i + 1], depth = owner[i], effect = before + seq_len(widths[i]),
               level = rep(seq_len(nlevels(terms$flist[[owner[i]]])), each = widths[i]), multiplier = 1)
  }, in_order, cumsum(widths[in_order]) - widths[in_order]))
  integral <- nested_integral(lapply(terms$flist, as.integer), columns, count)
  rows <- columns$row
  backwards <- rev(seq_along(rows))

  function(state, log_density, family) {
    covariance <- Matrix::crossprod(state$pp$Lambdat)[rows, rows] + Matrix::Diagonal(length(rows), 1e-13)
    root <- Matrix::t(Matrix::chol(Matrix::forceSymmetric(covariance[backwards, backwards])))[backwards, backwards]
    eta <- state$resp$eta
    curvatures <- state$resp$weights * family$mu.eta(eta)^2 / family$variance(family$linkinv(eta))
    mode <- as.numeric(Matrix::solve(root, state$pp$b(1)[rows]))
    scaled_z <- Matrix::t(terms$Zt[rows, ]) %*% root
    -2 * sum(integral(scaled_z, mode, eta, curvatures, function(eta) log_density(family$linkinv(eta))))
  }
}

# -2 log-likelihood, all constants included, of the standardised parameters, then beta, then sqrt(1 / theta).
precise_deviance <- function(model, problem) {
  parts <- problem$parts
  scalar <- has_own_quadrature(parts$reTrms$cnms)
  lme4_deviance <- do.call(mkGlmerDevfun, c(parts, list(control = glmerControl(tolPwrss = 1e-10))))
  if (model$nagq) lme4_deviance <- updateGlmerDevfun(lme4_deviance, parts$reTrms, if (scalar) model$nagq else 1L)
  integral <- if (model$nagq > 1 && !scalar) nested_quadrature(parts, model$nagq)
  state <- environment(lme4_deviance)
  origin <- state$lp0 + 0
  base_offset <- if (is.null(model.offset(parts$fr))) 0 else model.offset(parts$fr)
  lme4_value <- NULL # The last, before any correction.
  function(x) {
    theta <- if (model$family == "negbin") tail(x, 1)^-2
    if (length(theta)) state$resp$setTheta(theta)
    x <- x[seq_len(length(x) - length(theta))]
    # lme4 takes its determinant from the iteration before the last, so restart it at the mode until that settles.
    value <- tryCatch(lme4_deviance(x), error = function(e) { state$lp0 <- origin; lme4_deviance(x) })
    for (repeats in 1:20) {
      state$lp0 <- state$resp$eta - base_offset
      if (abs(value - (value <- lme4_deviance(x))) < 1e-11) break
    }
    lme4_value <<- value
    log_density <- density_of(model$family, state$resp$y, state$resp$weights, state$resp$n, theta)
    if (!is.null(integral)) return(integral(state, log_density, as_family(model, theta)))
    # With quadrature lme4 leaves out the saturated likelihood. Without, it rounds weights that are not whole.
    value - (if (model$nagq > 1) state$resp$resDev() else state$resp$aic()) - 2 * sum(log_density(state$resp$mu))
  }
}

# lme4 cannot reach theta = Inf. If pyport claims it, check that a little overdispersion fits worse than none.
poisson_boundary <- function(model) {
  poisson <- fit_tightly(modifyList(model, list(family = "poisson")), NULL)
  problem <- standardised(mixed_caller(model)(lme4::glFormula, list(family = as_family(model, 1))))
  if (precise_deviance(model, problem)(c(attr(poisson, "x"), 0.01)) < -2 * attr(poisson, "loglik")) return(NULL)
  structure(poisson, shape = Inf)
}

# Stores the precise numbers where vcov and logLik look. The attributes hold them too, free of a second inversion.
with_precise <- function(fit, covariance, loglik, has_hessian) {
  fit@devcomp$cmp[["dev"]] <- -2 * loglik
  dimnames(covariance) <- rep(list(names(fixef(fit))), 2)
  units <- tcrossprod(sqrt(diag(covariance)))
  information <- if (has_hessian) tryCatch(solve(covariance / units) / units, error = function(e) NULL)
  if (length(information)) {
    fit@optinfo$derivs$Hessian <- as.matrix(Matrix::bdiag(diag(length(parameters_of(fit))), 2 * information))
  }
  structure(fit, covariance = covariance, loglik = loglik)
}

fit_tightly <- function(model, default_fit) {
  if (model$family == "negbin" && isTRUE(model$theta > 1e100) && !is.null(found <- poisson_boundary(model))) return(found)
  problem <- standardised(mixed_caller(model)(lme4::glFormula, list(family = as_family(model, 1))))
  deviance_at <- precise_deviance(model, problem)
  own <- seq_along(problem$start)
  fixed <- length(own) + seq_len(ncol(problem$to_beta) * (model$nagq > 0))
  as_start <- function(par, beta, theta) {
    c(problem$from_par(par), if (length(fixed)) solve(problem$to_beta, beta, tol = 0), if (length(theta)) theta^-0.5)
  }
  if (is.null(default_fit)) default_fit <- observe(fitter(modifyList(model, list(nagq = min(model$nagq, 1))))())$value
  theta <- if (model$family == "negbin") if (is.null(default_fit)) 1 else getME(default_fit, "glmer.nb.theta")
  starts <- list(as_start(problem$to_par(problem$start), numeric(length(fixed)), theta))
  if (!is.null(default_fit)) {
    default_start <- as_start(parameters_of(default_fit), fixef(default_fit), theta)
    starts <- c(list(default_start), if (isSingular(default_fit)) starts)
  }
  free <- rep(Inf, length(fixed) + length(theta))
  lower <- c(problem$lower, -free)
  upper <- c(problem$upper, free)
  claimed <- function() as_start(model$estimates, model$beta, if (length(theta)) model$theta)
  x <- best_minimum(deviance_at, starts, claimed(), lower, upper, 1e-8)
  if (length(fixed)) { # The full Hessian, with the dispersion and any parameter on a bound held fixed.
    moving <- c(own, fixed)
    huge <- isTRUE(model$separated) & moving %in% fixed
    local <- local_derivatives(x[moving], lower[moving], upper[moving], step = 0.02 / pmax(1, huge * abs(x[moving])))
    partial <- function(part) deviance_at(replace(x, moving, part))
    hessian <- local$hessian(partial)
    response <- environment(deviance_at)$state$resp
    flat <- separation(model, problem$parts$X, response$y, response$mu)$free
    if (length(flat)) { # Its curvature is only noise.
      flat <- qr(rbind(matrix(0, nrow(hessian) - nrow(flat), ncol(flat)), flat))
      hessian <- qr.resid(flat, t(qr.resid(flat, hessian)))
    }
    inverse <- MASS::ginv(hessian)
    # A search without derivatives ends in the deviance's noise, which one Newton step sees past.
    slope <- local$gradient(partial)
    step <- c(inverse %*% slope)
    if (abs(sum(step * slope)) < 1e-6) x[moving[local$free]] <- x[moving[local$free]] - step
  }

  if (length(theta)) theta <- tail(x, 1)^-2
  par <- c(problem$to_par(x[own]), if (length(fixed)) problem$to_beta %*% x[fixed])
  fit_at <- function(tolerance) {
    control <- glmerControl(optimizer = stay_at(par), tolPwrss = tolerance, calc.derivs = FALSE, boundary.tol = 0,
                            nAGQ0initStep = !model$nagq, check.scaleX = "ignore", check.conv.singular = "ignore")
    fitter(model)(family = as_family(model, theta), nAGQ = min(model$nagq, 1), control = control)
  }
  from_mode <- function(..., start) {
    state <- environment(deviance_at)$state
    laplace <- mkGlmerDevfun(..., control = glmerControl(tolPwrss = 1e-10, nAGQ0initStep = FALSE), nAGQ = 1L)
    laplace <- updateGlmerDevfun(laplace, list(...)$reTrms)
    environment(laplace)$lp0 <- state$resp$eta - environment(deviance_at)$base_offset
    laplace
  }
  # Rounding can keep lme4 from the first tolerance, and a huge scale from both.
  fit <- tryCatch(fit_at(1e-12), error = function(e) tryCatch(fit_at(1e-9), error = function(e) {
    deviance_at(x)
    parts <- mixed_caller(model)(lme4::glFormula, list(family = as_family(model, theta)))
    fit <- assembled(replace(parts, "X", problem$parts["X"]), c(par[own], x[fixed]), from_mode)
    fit@beta <- par[fixed]
    attr(fit, "design") <- parts$X
    fit
  }))
  covariance <- if (!length(fixed)) as.matrix(vcov(fit, use.hessian = FALSE)) else {
    betas <- tail(seq_len(nrow(inverse)), length(fixed))
    problem$to_beta %*% (2 * inverse)[betas, betas] %*% t(problem$to_beta)
  }
  fit <- with_precise(fit, covariance, -deviance_at(x) / 2, length(fixed) > 0)
  in_lme4 <- model$nagq <= 1 || has_own_quadrature(problem$parts$reTrms$cnms)
  structure(fit, x = x, shape = theta, lme4_loglik = if (in_lme4) -environment(deviance_at)$lme4_value / 2)
}

quantities <- function(fit, covariance, loglik, theta) {
  found <- mixed_quantities(fit, covariance, loglik, more = identical(theta, Inf))
  dispersion <- dispersion_quantity(theta, fitted(fit))
  if (length(theta)) {
    dispersion$theta <- quantity(theta, if (is.finite(theta)) theta^2 * dispersion$overdispersion$scale else 1)
  }
  c(found, dispersion,
    list(p_value = p_quantity(2 * pnorm(-abs(found$statistic$values)), found$statistic$terms),
         deviance = quantity(deviance(fit), sqrt(deviance(fit) + nobs(fit))),
         fitted = quantity(unname(fitted(fit)), mean_unit(fit, fit@resp$eta))))
}

default_quantities <- function(model, fit) {
  theta <- if (model$family == "negbin") getME(fit, "glmer.nb.theta")
  quantities(fit, as.matrix(vcov(fit)), as.numeric(logLik(fit)), theta)
}

FROM_HESSIAN <- c("std_error", "correlation", "statistic", "p_value")

tight_quantities <- function(model, fit) {
  is_lme4s <- !needs_own_code(model, fit)
  found <- quantities(fit, attr(fit, "covariance"), attr(fit, if (is_lme4s) "lme4_loglik" else "loglik"),
                      attr(fit, "shape"))
  if (is_lme4s && model$nagq > 0) found[FROM_HESSIAN] <- from("lme4 and numDeriv", found[FROM_HESSIAN])
  design <- if (is.null(attr(fit, "design"))) getME(fit, "X") else attr(fit, "design")
  without_separated(model, found, design, getME(fit, "y"), fitted(fit))
}

# The criteria with the term that lme4's quadrature leaves out.
complete_likelihood <- function(fit) {
  count <- attr(logLik(fit), "df") + identical(attr(fit, "shape"), Inf)
  lapply(likelihood_quantities(attr(fit, "loglik"), count, nobs(fit)), c, fault = "lme4-saturated-likelihood")
}

# Names the fault, if lme4 maximises something other than the likelihood, which moves every estimate.
objective_fault <- function(model, fit) {
  if (!isTRUE(abs(attr(fit, "lme4_loglik") / attr(fit, "loglik") - 1) > 1e-10)) return(NULL)
  if (model$family == "binomial" && model$nagq <= 1) return("binomial-rounds-weights")
  if (model$family == "negbin" && model$nagq > 1) "lme4-saturated-likelihood" # That term depends on theta.
}

needs_own_code <- function(model, fit) is.null(attr(fit, "lme4_loglik")) || !is.null(objective_fault(model, fit))

as_typed_glmer <- function(model) as_typed(as_typed_family(model), nagq = 1)

fits <- function(model) {
  model <- as_typed_glmer(model)
  default <- observe(fitter(untouched(model))())
  tight <- observe(fit_tightly(model, default$value))
  fit <- tight$value
  if (is.null(fit)) return(answers("lme4", default, tight))
  answers("lme4", if (!is.null(attr(fit, "lme4_loglik"))) default, tight,
          reference = if (needs_own_code(model, fit)) OWN_CODE else "lme4",
          default_fault = c(objective_fault(model, fit), if (model$zero_weights) "zero-weights-kept")[1])
}

# Why default R's errors are not the tight run's.
hessian_causes <- function(model, default_fit) {
  if (is.null(default_fit) || model$nagq == 0 || !is.null(default_fit@optinfo$derivs$Hessian)) return(NULL)
  cause <- "lme4 computed no Hessian (10,000 rows, 20 parameters or a singular fit) and took the variances as known"
  sapply(FROM_HESSIAN, function(name) cause, simplify = FALSE)
}

audit <- function(model, fitted = fits(model)) {
  model <- as_typed_glmer(model)
  fit <- fitted$tight$value
  fitted$causes <- hessian_causes(model, fitted$default$value)
  if (!is.null(fit) && model$nagq > 1) fitted$independent <- complete_likelihood(fit)
  fitted["default"] <- list(then(fitted$default, function(fit) default_quantities(model, fit)))
  fitted$tight <- then(fitted$tight, function(fit) tight_quantities(model, fit))
  fitted
}

benchmark <- function(model) {
  fit <- fitter(model)
  timed(function() { fitted <- fit(); vcov(fitted); fitted }, logLik)
}
