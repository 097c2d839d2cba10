# Likelihood profiles by stats and lme4. A curve's `zeta` is the signed root of the rise in deviance.

# The tight fit's optimiser stays put, so lme4 is given one that can move from there.
profiled_fit <- function(fit, model) {
  if (model$run != "tight") return(fit)
  call_model <- model$functions$mixed_caller(model)
  search <- list(optimizer = "bobyqa", optCtrl = list(rhobeg = 2e-3, rhoend = 1e-9), calc.derivs = FALSE)
  start <- list(unname(model$functions$parameters_of(fit)))
  names(start) <- if (model$functions$HAS_STRUCTURES) "par" else "theta"
  if (is_lmer(fit)) {
    return(call_model(lme4::lmer, list(REML = FALSE, start = start, control = do.call(lme4::lmerControl, search))))
  }
  control <- do.call(lme4::glmerControl, c(search, tolPwrss = 1e-11, nAGQ0initStep = FALSE))
  call_model(lme4::glmer, list(family = family(fit), nAGQ = as_typed(model, nagq = 1)$nagq, control = control,
                               start = c(start, list(fixef = lme4::fixef(fit)))))
}

# Each parameter's curve, as a frame of `zeta` and `value`. Default R takes its own steps, and tight R shorter ones.
curves_of <- function(fit, model, chosen) {
  profile <- r_profile(fit, model, chosen)
  sapply(chosen, simplify = FALSE, function(name) {
    curve <- if (inherits(fit, "merMod")) {
      own <- own_names(fit, name)
      data.frame(zeta = profile$.zeta, value = profile[[own]])[profile$.par == own, ]
    } else {
      data.frame(zeta = profile[[name]][[1]], value = profile[[name]]$par.vals[, name])
    }
    curve[is.finite(curve$zeta), ]
  })
}

r_profile <- function(fit, model, chosen, alpha = 0.002) {
  is_tight <- model$run == "tight"
  if (inherits(fit, "merMod")) {
    which <- match(chosen, parameter_names(fit))
    return(profile(fit, which = which, delta = if (is_tight) 0.15, alphamax = min(alpha, 0.01)))
  }
  fit <- as_glm(fit, model)
  steps <- if (is_tight) list(del = 0.15, maxsteps = 100)
  do.call(profile, c(list(fit, which = match(chosen, names(coef(fit))), alpha = alpha), steps))
}

# The rows of `confint`.
parameter_names <- function(fit) {
  if (!inherits(fit, "merMod")) return(as.character(names(estimates_of(fit))))
  names <- rownames(confint(fit, method = "Wald"))
  if (packageVersion("lme4") >= "2.0") return(names)
  # lme4 1.1 numbers a term's parameters down the columns of its triangle, and 2.0 has the deviations first.
  sizes <- lengths(lme4::getME(fit, "cnms"))
  is_correlation <- unlist(lapply(sizes, function(k) !diag(k)[lower.tri(diag(k), diag = TRUE)]))
  places <- order(rep(seq_along(sizes), sizes * (sizes + 1) / 2), is_correlation)
  replace(names, places, names[seq_along(places)])
}

# The names by which the installed lme4 knows the chosen parameters.
own_names <- function(fit, chosen) {
  if (!inherits(fit, "merMod")) return(chosen)
  rownames(confint(fit, method = "Wald"))[match(chosen, parameter_names(fit))]
}

# Returns function(name), which gives a parameter's `estimate`, `bounds` and `rise(value)` in the minimised deviance.
held_deviance <- function(fit, model) {
  if (!inherits(fit, "merMod")) return(function(name) held_in_glm(fit, name))
  deviance_at <- lme4::devfun2(fit, useSc = is_lmer(fit))
  optimum <- attr(deviance_at, "optimum")
  terms <- parameter_names(fit)
  variances <- seq_len(length(terms) - length(lme4::fixef(fit)))
  free <- if (is_lmer(fit)) variances else seq_along(terms)
  kinds <- names(attr(lme4::devfun2(fit, useSc = is_lmer(fit), signames = FALSE), "optimum"))[variances]
  is_correlation <- c(grepl("^(cor|rho)", kinds), logical(length(terms) - length(variances)))
  lower <- ifelse(is_correlation, -1, ifelse(seq_along(terms) %in% variances, 0, -Inf))
  upper <- ifelse(is_correlation, 1, Inf)
  start <- replace(optimum[free], is.na(optimum[free]), 0)
  unit <- c(ifelse(is_correlation[variances], 1, pmax(abs(start[variances]), 0.1 * sigma(fit))), errors_of(fit))
  function(name) {
    held <- match(name, terms)
    if (!held %in% free) return(held_in_lmer(fit, model, name))
    others <- setdiff(free, held)
    rise <- function(value) {
      at <- function(x) deviance_at(unname(replace(replace(start, held, value), others, x * unit[others])))
      least(at, start[others] / unit[others], lower[others] / unit[others], upper[others] / unit[others]) -
        deviance_at(unname(start))
    }
    list(estimate = start[[held]], bounds = c(lower[held], upper[held]), rise = rise)
  }
}

least <- function(objective, start, lower, upper) {
  if (!length(start)) return(objective(start))
  safe <- function(x) min(observe(objective(x))$value, 1e100, na.rm = TRUE)
  inside <- pmin(pmax(start, lower + 0.3), upper - 0.3)
  min(sapply(unique(list(start, inside)), function(from) {
    minqa::bobyqa(from, safe, lower, upper, list(rhobeg = 0.1, rhoend = 1e-7, maxfun = 1e4))$fval
  }))
}

# Holding a coefficient adds its squared distance from the conditional estimate to the penalised sum of squares.
held_in_lmer <- function(fit, model, name) {
  parts <- model$functions$mixed_caller(model)(lme4::lFormula, list(REML = FALSE))
  deviance_at <- do.call(lme4::mkLmerDevfun, parts)
  state <- environment(deviance_at)
  held <- match(name, names(lme4::fixef(fit)))
  par <- unname(model$functions$parameters_of(fit))
  rise <- function(value) {
    at <- function(x) {
      deviance_at(x) + nobs(fit) * log1p((value - state$pp$beta(1)[held])^2 / state$pp$unsc()[held, held] /
                                           (state$resp$wrss() + state$pp$sqrL(1)))
    }
    least(at, par, state$lower, rep_len(c(state$upper, Inf), length(par))) - deviance_at(par)
  }
  list(estimate = lme4::fixef(fit)[[name]], bounds = c(-Inf, Inf), rise = rise)
}

held_in_glm <- function(fit, name) {
  x <- model.matrix(fit)[, names(estimates_of(fit)), drop = FALSE]
  offset <- if (is.null(fit$offset)) 0 else fit$offset
  rise <- function(value) {
    held <- glm.fit(x[, colnames(x) != name, drop = FALSE], fitted(fit) + residuals(fit, "response"), weights(fit),
                    mustart = fitted(fit), offset = offset + value * x[, name], family = family(fit),
                    control = list(epsilon = 1e-12, maxit = 200))
    (held$deviance - deviance(fit)) / dispersion_of(fit)
  }
  list(estimate = coef(fit)[[name]], bounds = c(-Inf, Inf), rise = rise)
}

# Where `zeta` is crossed, by a secant step from pyport's `claimed` value. A bound stands if zeta is not reached there.
crossing <- function(held, zeta, claimed) {
  if (zeta == 0) return(held$estimate)
  bound <- held$bounds[1 + (zeta > 0)]
  if (!is.finite(claimed) || (claimed != bound && (claimed - held$estimate) * zeta <= 0)) return(NA)
  reached <- sqrt(max(held$rise(claimed), 0))
  if (claimed == bound && reached <= abs(zeta)) return(bound)
  held$estimate + (claimed - held$estimate) * abs(zeta) / reached
}

# Settles the elements of `own` that pyport disputes. Their parameters are `names`, and their levels `zetas`.
with_crossings <- function(own, claimed, names, zetas, held) {
  claimed <- as.numeric(claimed$values)[match(own$terms, claimed$terms)]
  other <- own
  for (i in which(is.finite(claimed) & !(abs(claimed - own$values) < 1e-3 * own$scale) %in% TRUE)) {
    value <- observe(crossing(held(names[i]), zetas[i], claimed[i]))$value
    other$values[i] <- if (isTRUE(is.finite(value))) value else own$values[i]
    # R's curve is in doubt here, so its range cannot be the unit.
    other$scale[i] <- 2 * abs(other$values[i] - held(names[i])$estimate)
  }
  if (identical(other, own)) own else c(own, list(independent = c(other, fault = "profile-splines")))
}
