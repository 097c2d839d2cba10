# Fits of other formulas to the same rows, for the results that compare them.

with_formula <- function(fit, model, formula) {
  model$formula <- model$given$formula <- deparse1(formula, collapse = " ")
  used <- seq_along(model$columns[[1]]$values) %in% rows_of(fit)
  model$vectors$.used <- list(kind = "logical", values = as.numeric(used))
  model$row_options$subset <- ".used"
  model$contrasts <- model$contrasts[vapply(names(model$contrasts), grepl, NA, model$formula, fixed = TRUE)]
  model[c("estimates", "beta", "flat", "deviance")] <- list(NULL, NULL, FALSE, Inf) # Those hints were about `fit`.
  model
}

# The model's formula, with any dot spelled out.
formula_of <- function(fit, model) {
  own <- eval(as_language(model$formula))
  if (!"." %in% all.vars(own)) own else formula(terms(own, data = as_frame(model$columns)))
}

without_terms_of <- function(fit, model, labels) {
  if (!length(labels)) return(formula_of(fit, model))
  update(formula_of(fit, model), paste(c(". ~ .", labels), collapse = " - "))
}

# The fit of a changed model in this run, default or tight.
refit <- function(model) {
  run <- model$functions$fits(model)[[model$run]]
  if (is.null(run$value)) stop("A refit failed: ", tail(run$said, 1))
  if (run$restarted) stop("A refit did not converge from R's own start.")
  run$value
}

refit_formula <- function(fit, model, formula) refit(with_formula(fit, model, formula))

offsets_of <- function(fit) vapply(as.list(attr(terms(fit), "variables"))[attr(terms(fit), "offset") + 1], deparse1, "")

# As drop1 does for lm and glm: the term's columns go, and no other term is coded anew.
refit_without_columns <- function(fit, model, label) {
  x <- model.matrix(fit)
  kept <- which(attr(x, "assign") != match(label, attr(terms(fit), "term.labels")))
  rows <- match(seq_along(model$columns[[1]]$values), rows_of(fit))
  names <- sprintf(".x%d", kept)
  model$vectors[names] <- lapply(kept, function(column) list(kind = "double", values = unname(x[rows, column])))
  model$contrasts <- NULL
  refit_formula(fit, model, reformulate(c("0", names, offsets_of(fit)), formula(fit)[[2]]))
}

# The columns that describe one fit's likelihood. A negative binomial at the Poisson limit still counts its theta.
likelihood_row <- function(fit) {
  loglik <- logLik(fit)
  npar <- attr(loglik, "df") + identical(attr(fit, "shape"), Inf)
  if (inherits(fit, "glm") && startsWith(family(fit)$family, "quasi")) npar <- fit$rank
  data.frame(npar, loglik = c(loglik), aic = 2 * npar - 2 * c(loglik), bic = log(nobs(fit)) * npar - 2 * c(loglik))
}

likelihood_rows <- function(fits) do.call(rbind, lapply(unname(fits), likelihood_row))

ratio_tests <- function(small, large) {
  statistic <- pmax(2 * (large$loglik - small$loglik), 0)
  df <- large$npar - small$npar
  data.frame(statistic, df, p_value = ifelse(df > 0, pchisq(statistic, df, lower.tail = FALSE), NA))
}

# The table of drop1 and ranova, from the rows of the full fit and of each smaller one.
reductions <- function(rows) {
  tests <- ratio_tests(rows, rows[1, ])
  tests[1, ] <- NA
  cbind(rows[c("npar", "loglik", "aic")], tests)
}
