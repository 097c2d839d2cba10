# A fit's table of parameters, their Wald and profile intervals, and their profiles.

source("wald.R", local = TRUE)
source("denominator_df.R", local = TRUE)
source("profiles.R", local = TRUE)

# growth_outcome also tests the coefficients of its outcome's equation.
outcome_terms <- function(fit, model) {
  if (model$script == "growth_outcome.R") setdiff(fit$quantities$estimate$terms, names(coef(fit)))
}

parameter_tests <- function(fit, model, ddf, claimed, level = 0.95) {
  found <- coefficient_tests(fit, model, ddf, claimed, level)
  terms <- outcome_terms(fit, model)
  if (!length(terms)) return(found)
  own <- lapply(fit$quantities[c("estimate", "std_error", "df")], only_terms, terms)
  tests <- Map(function(estimate, error, df) single_tests(diag(1), estimate, error^2 * diag(1), df, level = level),
               own$estimate$values, own$std_error$values, own$df$values)
  more <- modifyList(column_quantities(do.call(rbind, tests), terms), own["estimate"])
  Map(function(first, last) replace(first, names(last), Map(c, first[names(last)], last)), found, more[names(found)])
}

chosen_parameters <- function(fit, model, parm) {
  terms <- c(outcome_terms(fit, model), parameter_names(fit))
  fixed <- as.character(names(estimates_of(fit)))
  if (is.null(parm)) return(terms)
  if (identical(parm, "beta_")) return(fixed)
  if (identical(parm, "theta_")) setdiff(terms, fixed) else intersect(unlist(parm), terms)
}

# Keeps the `chosen` terms. One without a value, as a variance has no Wald interval, gets NA.
only_terms <- function(own, chosen) {
  at <- match(chosen, own$terms)
  own[c("terms", "values", "scale")] <- list(chosen, own$values[at], rep_len(own$scale, length(own$values))[at])
  if (length(own$independent)) own$independent <- only_terms(own$independent, chosen)
  if (length(own$absent)) own$absent$positions <- which(at %in% own$absent$positions)
  own
}

wald_intervals <- function(fit, model, chosen, level, ddf, claimed) {
  fixed <- names(estimates_of(fit))
  claimed <- lapply(claimed, function(own) as.numeric(own$values)[match(fixed, own$terms)])
  found <- parameter_tests(fit, model, ddf_of(fit, model, ddf, "intervals"), claimed, level)[c("lower", "upper")]
  is_own <- is.null(ddf) && length(fixed) && inherits(fit, c("lm", "merMod")) && !inherits(fit, "geeglm")
  # Where lme4 could not finish the tight fit itself, its confint does not see the converged covariance.
  if (is_own && !(inherits(fit, "glmerMod") && model$run == "tight")) {
    method <- if (inherits(fit, "glm")) confint.default else confint
    limits <- if (inherits(fit, "merMod")) confint(fit, level = level, method = "Wald") else method(fit, fixed, level)
    found$lower$values <- unname(limits[fixed, 1])
    found$upper$values <- unname(limits[fixed, 2])
  }
  lapply(Filter(length, found), only_terms, chosen)
}

profile_intervals <- function(fit, model, chosen, level, claimed) {
  if (inherits(fit, "merMod")) fit <- profiled_fit(fit, model)
  own <- own_names(fit, chosen)
  limits <- then(observe(
    if (model$run != "tight" && !is_lm(fit)) {
      if (inherits(fit, "merMod")) confint(fit, own, level, quiet = TRUE) else confint(fit, chosen, level)
    } else {
      profile <- r_profile(fit, model, chosen, (1 - level) / 4)
      confint(profile, if (inherits(fit, "merMod")) own else match(chosen, names(coef(fit))), level)
    }
  ), function(found) matrix(if (is.matrix(found)) found[own, ] else found, ncol = 2))
  for (said in grep("^Waiting", limits$said, value = TRUE, invert = TRUE)) message(said)
  limits <- if (is.null(limits$value)) matrix(NA_real_, length(chosen), 2) else limits$value
  width <- limits[, 2] - limits[, 1]
  width[!is.finite(width)] <- 0
  found <- lapply(c(profile_lower = 1, profile_upper = 2), function(side) quantity(limits[, side], width, chosen))
  if (model$run != "tight") return(found)
  delayedAssign("held", held_deviance(fit, model))
  settle <- function(own, claim, zeta) with_crossings(own, claim, chosen, rep(zeta, length(chosen)), held)
  Map(settle, found, claimed[names(found)], qnorm(c(1 - level, 1 + level) / 2))
}

result_confint <- function(fit, model, parm = NULL, level = 0.95, method = NULL, ddf = NULL, claimed = NULL) {
  has_profile <- model$script %in% c("lmer.R", "glmer.R", "glm.R") && !is_lm(fit) && !is_robust(fit) &&
    as_typed(model, nagq = 1)$nagq > 0
  if (is.null(method)) method <- if (has_profile && is.null(ddf)) "profile" else "wald"
  chosen <- chosen_parameters(fit, model, parm)
  if (tolower(method) == "wald") return(wald_intervals(fit, model, chosen, level, ddf, claimed))
  profile_intervals(fit, model, chosen, level, claimed)
}

# The value at every quarter of zeta from -3 to 3 that R's curve reaches.
result_profile <- function(fit, model, parm = NULL, claimed = NULL) {
  chosen <- chosen_parameters(fit, model, parm)
  if (inherits(fit, "merMod")) fit <- profiled_fit(fit, model)
  table <- do.call(rbind, unname(Map(name = chosen, curves_of(fit, model, chosen), f = function(curve, name) {
    zeta <- seq(-3, 3, 0.25)
    value <- if (nrow(curve) > 2) spline(curve$zeta, curve$value, xout = zeta, ties = mean)$y else NA * zeta
    value[zeta < min(curve$zeta, 0) | zeta > max(curve$zeta, 0)] <- NA
    data.frame(name, zeta, value, term = paste(name, zeta, sep = " at "), range = diff(range(value, na.rm = TRUE)))
  })))
  table <- table[!is.na(table$value) | table$term %in% claimed$profile$terms, ]
  found <- quantity(table$value, table$range, table$term)
  if (model$run != "tight") return(list(profile = found))
  delayedAssign("held", held_deviance(fit, model))
  list(profile = with_crossings(found, claimed$profile, table$name, table$zeta, held))
}

result_tidy <- function(fit, model, ddf = NULL, claimed = NULL) {
  found <- parameter_tests(fit, model, ddf_of(fit, model, ddf, "single"), claimed)
  found[c("lower", "upper")] <- NULL
  if (!inherits(fit, "merMod")) return(found)
  c(found, model$functions$variance_quantities(fit, model$functions$variance_units(fit))["ran_pars"])
}
