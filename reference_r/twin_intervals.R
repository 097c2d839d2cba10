# Intervals of a twin model's parameters, for ace.R. Those from the profile are mxCI's.

# The model at the fit's estimates, with an algebra Wanted of the variances, the shares and the coefficients. Its
# variances are parameters with bounds, because an optimiser never moves a path that has reached zero.
interval_model <- function(model, fit) {
  twins <- fit$openmx$built$twins
  built <- twin_model(replace(model, "bounded", FALSE), twins)
  letters <- strsplit(model$components, "")[[1]]
  x <- fit$openmx$x
  own <- intersect(letters, names(x))
  if (model$bounded) x[own] <- x[own]^2
  fixed <- paste0("b", seq_len(ncol(twins$x)))
  slopes <- matrix(apply(diag(length(fixed)), 2, twins$beta) - twins$beta(numeric(length(fixed))), length(fixed))
  shares <- rbind(diag(length(letters)), if ("D" %in% letters) letters != "E")
  whole <- mxModel(built$model, labelled("B", matrix(fixed), 0),
    mxMatrix("Full", values = slopes / sqrt(rowSums(slopes^2)), name = "Slopes"),
    mxMatrix("Full", values = shares, name = "Shares"),
    mxAlgebra(rbind(Slopes %*% B, top.V, Shares %*% top.V / sum(top.V)), name = "Wanted"))
  whole <- omxSetParameters(whole, names(x), values = x)
  if (model$bounded && length(own)) whole <- omxSetParameters(whole, own, lbound = 0)
  list(model = whole, read = built$read, x = x)
}

is_constant <- function(names, fit, model) {
  model$components == "E" & names %in% c("e2", if (length(fit$twins$categories)) "E")
}

profile_limits <- function(fit, model, chosen, level) {
  built <- interval_model(model, fit)
  tight <- model$run == "tight"
  t(vapply(chosen, function(name) {
    place <- match(name, names(fit$all))
    if (is.na(place)) stop("R has no parameter ", name, ".")
    if (is_constant(name, fit, model)) return(c(1, 1))
    asked <- mxModel(built$model, mxCI(sprintf("Wanted[%d,1]", place), interval = level))
    search <- mxComputeConfidenceInterval(mxComputeGradientDescent(tolerance = if (tight) 1e-12 else NA_real_),
                                          constraintType = "ineq")
    found <- run(asked, mxComputeSequence(list(mxComputeOnce("fitfunction", "fit"), CI = search)))
    detail <- found$compute$steps$CI$output$detail
    vapply(c("lower", "upper"), function(side) {
      end <- detail[detail$side == side, ]
      x <- unlist(end[names(built$x)])
      if (tight) x <- on_profile(built, place, x, qchisq(level, 1), if (side == "lower") -1 else 1)
      built$read(x)[[name]]
    }, 0)
  }, numeric(2)))
}

# mxCI stops near the level. The deviance plus a pull on the quantity is least at a point of its profile, so secant
# steps move the pull until that point is at the level, or a bound stops it.
on_profile <- function(built, place, x, level, direction) {
  best <- evaluate_at(built$model, built$x)
  point <- function(x) {
    fit <- evaluate_at(built$model, x)
    rise <- fit$fitfunction$result[1] - best$fitfunction$result[1]
    list(value = fit$Wanted$result[place], zeta = sqrt(max(rise, 0)))
  }
  last <- point(built$x)
  for (attempt in 1:20) { # mxCI can end where a liability's E is negative.
    if (is.finite(tryCatch(point(x)$zeta, error = function(e) NA))) break
    x <- (x + built$x) / 2
  }
  reach <- direction * max(abs(point(x)$value - last$value), 1e-4)
  target <- last$value + reach
  for (iteration in 1:20) {
    pull <- sprintf("twins.fitfunction + ((twins.Wanted[%d, 1] - %.17g) / %.17g) ^ 2", place, target, reach / 100)
    pulled <- mxModel("pulled", omxSetParameters(built$model, names(x), values = x),
                      mxAlgebraFromString(pull, name = "sum"), mxFitFunctionAlgebra("sum"))
    moved <- tryCatch(coef(run(pulled, mxComputeGradientDescent(tolerance = 1e-13))), error = function(e) NULL)
    if (is.null(moved)) { # So can a pull that goes too far.
      target <- (target + last$value) / 2
      next
    }
    x <- moved
    now <- point(x)
    if (abs(now$zeta - sqrt(level)) < 5e-5 || abs(now$value - last$value) < 1e-8) break
    step <- (sqrt(level) - now$zeta) * (now$value - last$value) / (now$zeta - last$zeta)
    target <- target + sign(step) * min(abs(step), max(abs(reach), 0.05))
    last <- now
  }
  x
}

limit_quantities <- function(limits, fit, chosen) {
  list(lower = quantity(limits[, 1], fit$units[chosen], chosen),
       upper = quantity(limits[, 2], fit$units[chosen], chosen))
}

result_confint <- function(fit, model, parm = NULL, level = 0.95, method = NULL, ddf = NULL, ...) {
  model <- as_twin_call(model)
  fixed <- names(coef(fit))
  others <- names(fit$all)[length(fixed) + seq_len(2 * nchar(model$components) + (model$components == "ADE"))]
  chosen <- chosen_parameters(parm, fixed, others)
  if (is.null(method)) method <- if (is.null(ddf)) "profile" else "wald"
  switch(tolower(method),
    profile = lapply(limit_quantities(profile_limits(fit, model, chosen, level), fit, chosen), without,
                     is_constant(chosen, fit, model), "it is one by definition"),
    wald = from_both(fit, function(own) limit_quantities(wald_limits(own$all, own$errors, chosen, level), own, chosen)))
}

result_heritability <- function(fit, model, level = 0.95, kind = "broad") {
  model <- as_twin_call(model)
  share <- genetic_share(model, kind)
  c(from_both(fit, function(own) {
    list(estimate = quantity(own$all[share], own$units[share]),
         std_error = quantity(own$errors[share], own$units[share]))
  }), limit_quantities(profile_limits(fit, model, share, level), fit, share))
}
