# Results that restate the fit, such as fixef() and the printed summary. Their numbers are those of the fit's audit.

source("results_intervals.R", local = TRUE)

# The gaps between a result and the audited tables are worked out in Python, and each must be zero.
no_gaps <- function(gaps) {
  from("the fit's audited tables", lapply(gaps, function(count) quantity(numeric(count))))
}

picked <- function(model, names) {
  answers <- model$audited()
  sapply(as.character(names), simplify = FALSE, function(name) {
    own <- answers[[model$run]]$value[[name]]
    if (!is.null(answers$unavailable[[name]])) own <- c(quantity(numeric()), unavailable = answers$unavailable[[name]])
    if (!is.null(own)) own$independent <- answers$independent[[name]]
    own
  })
}

# `tests` has the arguments of tidy(), where the summary's tests are not the default ones.
result_restated <- function(fit, model, names = NULL, places = NULL, tests = NULL, test_hints = NULL) {
  found <- c(picked(model, names), no_gaps(c(restatement = 1, misprint = if (length(places)) length(places))))
  if (length(places)) found$misprint$terms <- places
  if (is.null(tests)) return(found)
  own <- do.call(result_tidy, c(list(fit, model), tests, test_hints), quote = TRUE)
  c(found[setdiff(names(found), names(own))], own)
}

result_level_coefficients <- function(fit, model) {
  errors <- with(picked(model, "std_error")[[1]], setNames(values, terms))
  units <- with(picked(model, "ranef")[[1]], setNames(scale, terms))
  tables <- coef(fit)
  parts <- Map(function(group, table) {
    terms <- paste(group, rep(names(table), each = nrow(table)), rownames(table), sep = ", ")
    unit <- rowSums(cbind(errors[rep(names(table), each = nrow(table))], units[terms]), na.rm = TRUE)
    data.frame(terms, values = unlist(table, use.names = FALSE), unit = unname(unit))
  }, names(tables), tables)
  list(level_coefficients = with(do.call(rbind, unname(parts)), quantity(values, unit, terms)))
}
