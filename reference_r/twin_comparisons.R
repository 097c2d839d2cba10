# Saturated twin models and submodels, for ace.R. They are tested by mxCompare.

# Fits the same twins with some `changes` to the model, by default or tightly as the run requires.
refit <- function(fit, model, changes) {
  changed <- modifyList(as_twin_call(model), changes)
  if (model$run == "default") fit_by_default(changed, fit$twins) else fit_tightly(changed, fit$twins)
}

needs_exact <- function(fit, model) model$run == "tight" && length(fit$twins$categories) > 0

# The chances of 1, 2, ... degrees of freedom when these components are tested on their bound. That of 2 is the
# chance that both would be estimated above zero, were they free.
mixture <- function(twins, letters) {
  if (length(letters) == 1) return(0.5)
  information <- crossprod(sqrt(complete_pairs(twins)) * RESEMBLANCE[, letters])
  c(0.5, mvtnorm::pmvnorm(lower = c(0, 0), sigma = unname(solve(information))))
}

# `parents` names the model that each is tested against, and `mixtures` the tests that are not plain chi-squares.
comparison_quantities <- function(fit, model, fitted, parents, mixtures = list()) {
  tests <- paste(names(parents), "against", parents)
  counts <- vapply(fitted, function(own) length(own$x), 0)
  evaluated <- lapply(fitted, function(own) evaluate_at(own$built$model, own$x))
  compared <- do.call(rbind, lapply(names(parents), function(name) {
    as.data.frame(mxCompare(evaluated[[parents[[name]]]], evaluated[[name]]))[2, c("diffLL", "diffdf", "p")]
  }))
  if (any(failed <- compared$diffLL < -1e-3)) stop("OpenMx found no optimum of the model ", parents[failed][1], ".")
  tabulated <- function(deviances, statistics, p) {
    c(likelihood_quantities(-deviances / 2, counts, length(fit$twins$dz)),
      list(statistic = quantity(statistics, 1, tests), p_value = p_quantity(p, tests)))
  }
  mixed_p <- function(statistics) {
    mapply(function(name, statistic, df) {
      weights <- if (is.null(mixtures[[name]])) diag(df)[df, ] else mixtures[[name]]
      if (statistic < 1e-6) 1 else sum(weights * pchisq(statistic, seq_along(weights), lower.tail = FALSE))
    }, names(parents), statistics, compared$diffdf)
  }
  deviances <- vapply(fitted, `[[`, 0, "deviance")
  found <- tabulated(deviances, compared$diffLL, compared$p)
  if (needs_exact(fit, model)) deviances <- vapply(fitted, function(own) exact_deviance(own$built, own$x), 0)
  statistics <- deviances[names(parents)] - deviances[parents]
  independent <- tabulated(deviances, statistics, mixed_p(statistics))
  if (needs_exact(fit, model)) found <- with_counterparts(found, independent, INEXACT)
  if (length(mixtures)) found$p_value$independent <- c(independent$p_value, fault = "openmx-boundary-test")
  # Agreeing with mxCompare is not enough where a mixture is due.
  c(found, from(OWN_CODE, list(mixture_p = independent$p_value)),
    list(twin_counts = quantity(counts), df = quantity(compared$diffdf, 1, tests)))
}

result_compare <- function(fit, model) {
  names <- c("ACE", "ADE", "AE", "CE", "E")
  changes <- c(list(saturated = list(cells = c("free", "free"))), lapply(setNames(nm = names), function(name) {
    list(components = name)
  }))
  typed <- as_twin_call(model)
  full <- if (typed$components == "ADE") "ADE" else "ACE"
  fitted <- lapply(changes, function(own) {
    if (identical(own$components, typed$components)) fit$openmx else refit(fit, model, own)
  })
  parents <- c(ACE = "saturated", ADE = "saturated", AE = full, CE = "ACE", E = full)
  dropped <- list(AE = substr(full, 2, 2), CE = "A", E = c("A", substr(full, 2, 2)))
  comparison_quantities(fit, model, fitted, parents, if (typed$bounded) lapply(dropped, mixture, twins = fit$twins))
}

result_saturated <- function(fit, model) {
  steps <- list(saturated = c("free", "free"),
    `equal means across twin order` = c("zygosity", "free"), `equal means across zygosity` = c("equal", "free"),
    `equal variances across twin order` = c("equal", "zygosity"),
    `equal variances across zygosity` = c("equal", "equal"))
  if (length(fit$twins$categories)) steps <- setNames(steps[1:3], sub("means", "thresholds", names(steps)[1:3]))
  fitted <- lapply(steps, function(cells) refit(fit, model, list(cells = cells)))
  comparison_quantities(fit, model, fitted, setNames(head(names(steps), -1), names(steps)[-1]))
}

# `errors` are pyport's, which say whether the slow exact integral is needed.
result_correlations <- function(fit, model, level = 0.95, errors = NULL) {
  read <- function(x) c(MZ = x[["covarianceMZ"]], DZ = x[["covarianceDZ"]]) / c(x[names(x) == "variance1"], 1)[[1]]
  tabulated <- function(own) {
    r <- read(own$x)
    errors <- sqrt(diag(delta_method(own, read)))
    limits <- tanh(wald_limits(atanh(r), errors / (1 - r^2), names(r), level))
    lapply(list(estimate = r, std_error = errors, lower = limits[, 1], upper = limits[, 2]), quantity, errors, names(r))
  }
  equal <- refit(fit, model, list(cells = c("equal", "equal")))
  found <- tabulated(equal)
  if (needs_exact(fit, model) && disagree(found$std_error$values, errors, 2e-5)) {
    found <- with_counterparts(found, tabulated(exact_fit(equal, TRUE)), INEXACT)
  }
  c(found, list(twin_counts = quantity(complete_pairs(fit$twins))))
}
