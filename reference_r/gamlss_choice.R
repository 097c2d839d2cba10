# What lms chooses: the power of age, and then the family.

smooth_in_age <- function(model, power) {
  age <- as_language(model$given$formula)[[3]]
  call("pb", if (power == 0) call("log", age) else if (power == 1) age else call("^", age, as.numeric(power)))
}

# The normal family has a constant deviation.
candidate <- function(model, family, power) {
  smooth <- call("~", model$formulas[[1]][[2]], smooth_in_age(model, power))
  model$family <- family
  model$formulas <- if (family == "NO") c(smooth, `[[<-`(smooth, 3, 1)) else rep(c(smooth), get(family)()$nopar)
  model
}

choice_quantities <- function(family, power, gaic, edf = NA * gaic) {
  list(family = quantity(1, 1, family), age_power = quantity(power), candidate_gaic = quantity(gaic),
       candidate_edf = quantity(edf))
}

# gamlss's own lms. It always tries that normal model, under no name, and cannot try it alone.
lms_by_default <- function(model) {
  read <- read_model(candidate(model, "NO", 1), as_given = TRUE)
  families <- setdiff(unlist(model$families), "NO")
  assign(".gamlss_data", data.frame(y = read$data$y, age = read$data$mu2), globalenv())
  options <- list(quote(y), quote(age), families = families, data = quote(.gamlss_data), k = model$k)
  if (model$power == "search") options$trans.x <- TRUE else if (model$power != 1) options$fix.power <- model$power
  if (length(model$row_options$weights)) options$weights <- read$data$w
  fit <- silently(do.call(lms, options, envir = globalenv()))
  power <- if (model$power == "search") fit$power else model$power
  chosen <- candidate(model, fit$family[1], power)
  found <- with_default_covariance(chosen, read_model(chosen, as_given = TRUE), fit)
  found$choice <- choice_quantities(fit$family[1], power, setNames(fit$fits, sub("^$", "NO", names(fit$fits))))
  found
}

# To the four decimals that pyport keeps.
searched_power <- function(model) {
  round(digits = 4, optimise(interval = c(0, 1.5), function(power) {
    normal <- candidate(model, "NO", power)
    GAIC(converge(normal, read_model(normal), NULL, NULL), k = model$k)
  })$minimum)
}

# The same choices, from fits that have converged.
lms_tightly <- function(model) {
  found_power <- if (model$power == "search") searched_power(model) else model$power
  power <- if (model$power == "search") model$claimed_power else model$power
  if (power != found_power) { # A curve's slope depends steeply on the last digit.
    say_restarted("R was fitted at pyport's power of age. The row age_power has R's own.")
  }
  tried <- Filter(length, sapply(unlist(model$families), simplify = FALSE, function(family) {
    tryCatch(fit_tightly(candidate(model, family, power)),
             error = function(e) message(family, " was left out: ", conditionMessage(e)))
  }))
  gaic <- vapply(tried, function(own) GAIC(own$fit, k = model$k), 1)
  edf <- vapply(tried, function(own) own$fit$df.fit, 1)
  unsettled <- !vapply(tried, function(own) attr(own$fit, "settled"), NA)
  best <- order(unsettled, gaic)[1]
  found <- with_covariance(tried[[best]])
  found$choice <- choice_quantities(names(tried)[best], found_power, gaic, edf)
  for (name in c("candidate_gaic", "candidate_edf")) {
    found$choice[[name]] <- without(found$choice[[name]], unsettled, "the fit of this family does not converge")
  }
  found
}
