# What the audits of lmer and glmer share.

library(lme4)

# Before 2.0, lme4 has only unstructured terms, and their parameters are `theta`.
HAS_STRUCTURES <- packageVersion("lme4") >= "2.0"
parameters_of <- function(fit) getME(fit, if (HAS_STRUCTURES) "par" else "theta")

require_structure <- function(term) {
  is_structure <- deparse1(term[[1]]) %in% c("us", "diag", "cs", "ar1") && any(c("|", "||") %in% all.names(term))
  if (is_structure && !HAS_STRUCTURES) {
    stop(deparse1(term[[1]]), "() terms need a newer lme4 than this R has. ",
         "Update lme4, or audit with the R that pyport installs.", call. = FALSE)
  }
}

# lme4 cannot evaluate a call such as factor(id) after a bar, so compute it first, under its own text as its name.
mixed_caller <- function(model) {
  model_caller(model, function(formula) {
    scope <- environment(formula)
    named <- function(x, in_group) {
      if (!is.call(x) || identical(x[[1]], quote(I))) return(x)
      require_structure(x)
      operator <- deparse1(x[[1]])
      if (in_group && !operator %in% c(":", "/", "(")) {
        scope[[deparse1(x)]] <- eval(x, scope$.data, scope)
        return(as.name(deparse1(x)))
      }
      for (i in seq_along(x)[-1]) x[i] <- list(named(x[[i]], in_group || (i == 3 && operator %in% c("|", "||"))))
      x
    }
    formula[[3]] <- named(formula[[3]], FALSE)
    formula
  })
}

# A term in standardised columns, with the maps between its parameters there and in the user's columns.
standardised_term <- function(covariance, k, zt, weight) {
  z <- sapply(seq_len(k), function(i) Matrix::colSums(zt[seq(i, nrow(zt), by = k), , drop = FALSE]))
  z <- z * sqrt(weight)
  size <- sqrt(colMeans(z^2))
  if (is.null(covariance) || is(covariance, "Covariance.us")) {
    basis <- if (qr(z)$rank == k) qr.R(qr(z)) / sqrt(nrow(z)) else diag(size, k)
    low <- lower.tri(basis, diag = TRUE)
    mapped <- function(by) function(x) { # The Cholesky factor of (by L)(by L)', which may be singular.
      upper <- qr.R(qr(t(by %*% replace(0 * basis, low, x)), tol = 0))
      t(upper * ifelse(diag(upper) < 0, -1, 1))[low]
    }
    term <- list(to_par = mapped(backsolve(basis, diag(k))), from_par = mapped(basis),
                 lower = rep(-Inf, sum(low)), upper = rep(Inf, sum(low)), start = diag(k)[low])
  } else {
    if (covariance@hom) size <- sqrt(mean(size^2))
    basis <- diag(size, k)
    size <- c(size, 1)[seq_len(getParLength(covariance))]
    lower <- getLower(covariance) + 1e-9 # lme4 cannot represent these structures exactly on a bound.
    upper <- getUpper(covariance) - 1e-9
    term <- list(to_par = function(x) x / size, from_par = function(par) pmin(pmax(par * size, lower), upper),
                 lower = lower, upper = upper, start = ifelse(getLower(covariance) == 0, 1, 0))
  }
  c(term, list(zt = kronecker(Matrix::Diagonal(nrow(zt) / k), t(backsolve(basis, diag(k)))) %*% zt))
}

# The result of lFormula or glFormula on orthonormal columns. It is the same model, but in the user's columns a
# year or an income costs lme4's deviance its precision and defeats the optimiser. `weight` is a typical precision.
standardised <- function(parts, weight = 1) {
  covariances <- if (HAS_STRUCTURES) parts$reTrms$reCovs else list(NULL)
  terms <- Map(standardised_term, covariances, lengths(parts$reTrms$cnms), parts$reTrms$Ztlist, weight)
  field <- function(name) unname(lapply(terms, `[[`, name))
  piecewise <- function(name) function(x) {
    unlist(Map(function(map, own) map(own), field(name), split(x, rep(seq_along(terms), lengths(field("lower"))))))
  }
  parts$reTrms$Zt <- as(do.call(rbind, field("zt")), "CsparseMatrix")
  to_beta <- to_unit(parts$X)
  parts$X[] <- parts$X %*% to_beta
  list(parts = parts, to_beta = to_beta, to_par = piecewise("to_par"), from_par = piecewise("from_par"),
       lower = unlist(field("lower")), upper = unlist(field("upper")), start = unlist(field("start")))
}

# Keeps the best of R's own searches. Only if the objective is lower still at pyport's estimates does R restart there.
best_minimum <- function(objective, starts, candidate, lower, upper, precision, flat = FALSE) {
  search <- function(start) {
    found <- minqa::bobyqa(start, objective, lower, upper, list(rhobeg = 2e-2, rhoend = precision, maxfun = 1e5))
    if (objective(start) < found$fval) start else found$par # bobyqa first moves away from a nearby bound.
  }
  value <- function(x) if (is.null(x)) Inf else c(observe(objective(x))$value, Inf)[1]
  minima <- lapply(Filter(length, starts), function(start) observe(search(start))$value)
  values <- sapply(minima, value)
  best <- minima[[which.min(values)]]
  candidate <- observe(candidate)$value
  gain <- min(values) - value(if (length(candidate) == length(lower)) candidate)
  if (isTRUE(flat) && isTRUE(abs(gain) <= 1e-9)) {
    say_restarted(
      "The variances are not identified: R's own deviance is the same at pyport's estimates, so R reports there."
    )
    return(structure(candidate, flat = TRUE))
  }
  if (!isTRUE(gain > 1e-9)) return(if (is.null(best)) stop("no search ended.") else best)
  if (is.null(best)) {
    say_restarted("None of R's own searches ended, so R was restarted at pyport's estimates.")
    return(search(candidate))
  }
  say_restarted(sprintf("R's own deviance is lower by %.3g at pyport's estimates, so R was restarted there.", gain))
  search(candidate)
}

# An lme4 optimiser that only evaluates `optimum`.
stay_at <- function(optimum) function(par, fn, lower, upper, control) list(par = optimum, fval = fn(optimum), conv = 0)

# lmer and glmer first evaluate their own start, which fails for a slope on a huge scale. This builds their result
# from its modules, starting at `par`.
assembled <- function(parts, par, make_deviance) {
  terms <- parts$reTrms
  mkTheta <- if (HAS_STRUCTURES) getFromNamespace("mkMkTheta", "lme4")(terms$reCovs) else identity
  parts$reTrms$theta <- mkTheta(par[seq_along(terms$lower)])
  parts$reTrms$Lambdat@x <- parts$reTrms$theta[terms$Lind]
  deviance_at <- do.call(make_deviance, c(parts, list(start = par)))
  mkMerMod(
    environment(deviance_at), list(par = par, fval = deviance_at(par), conv = 0),
    parts$reTrms, parts$fr, quote(assembled())
  )
}

# The Jacobian and Hessian of functions of `x`, in the elements that are not on a bound.
local_derivatives <- function(x, lower, upper, step) {
  room <- pmin(x - lower, upper - x)
  free <- room > 1e-5
  unit <- pmin(step * pmax(abs(x), 0.1), room / 2)[free]
  derive <- function(derivative, f) {
    derivative(function(move) f(replace(x, free, x[free] + move * unit)), 0 * unit, method.args = list(eps = 1))
  }
  list(free = free,
       gradient = function(f) derive(numDeriv::grad, f) / unit,
       jacobian = function(f) t(t(derive(numDeriv::jacobian, f)) / unit),
       hessian = function(f) derive(numDeriv::hessian, f) / tcrossprod(unit))
}

# The unit for a variance is itself plus the sampling variance of one level's effect, so zero is no special case.
variance_units <- function(fit) {
  weights <- weights(fit, type = if (isLMM(fit)) "prior" else "working")
  columns <- getME(fit, "Ztlist")
  sampling <- sapply(columns, function(z) sigma(fit)^2 * nrow(z) / sum(z^2 %*% weights))
  variances <- lapply(VarCorr(fit), diag)
  Map(`+`, variances, split(unname(sampling), rep(seq_along(variances), lengths(variances))))
}

# The table of VarCorr, and its deviations and correlations again under broom.mixed's names.
variance_quantities <- function(fit, units) {
  table <- as.data.frame(VarCorr(fit))
  is_pair <- !is.na(table$var2)
  margins <- function(by_group) lapply(list(table$var1, ifelse(is_pair, table$var2, table$var1)), function(effects) {
    mapply(function(group, name) if (is.na(name)) sigma(fit)^2 else by_group[[group]][[name]], table$grp, effects)
  })
  unit <- margins(units)
  shares <- do.call(pmin, Map(`/`, margins(lapply(VarCorr(fit), diag)), unit))
  terms <- unname(apply(table[c("grp", "var1", "var2")], 1, function(row) paste(na.omit(row), collapse = ", ")))
  # Both move by what a variance's unit does to them. Below this share of its unit, a variance is taken for zero.
  least <- 1e-4
  scale <- ifelse(is_pair, 1 / pmax(shares, least), sqrt(unit[[1]] / pmax(shares, least)))
  sdcor <- function(terms) {
    without(quantity(table$sdcor, scale, terms), is_pair & shares < least, "an effect without variance has none")
  }
  tidy_terms <- ifelse(is_pair, paste0("cor__", table$var1, ".", table$var2),
                       paste0("sd__", ifelse(is.na(table$var1), "Observation", table$var1)))
  list(variance = quantity(table$vcov, sqrt(unit[[1]] * unit[[2]]), terms), sdcor = sdcor(terms),
       ran_pars = sdcor(paste(table$grp, tidy_terms, sep = ", ")))
}

# ranef's conditional variances take time in the square of their number, so past this lme4's factor gives them.
MOST_EFFECTS <- 5000

# The diagonal of sigma^2 Lambda (L L')^-1 Lambda', in the order of `b`.
conditional_variances <- function(fit) {
  factor <- getME(fit, "L")
  lower <- as(factor, "sparseMatrix")
  loadings <- getME(fit, "Lambdat")[factor@perm + 1, , drop = FALSE]
  batches <- split(seq_len(ncol(loadings)), (seq_len(ncol(loadings)) - 1) %/% 2000)
  squares <- lapply(batches, function(own) Matrix::colSums(Matrix::solve(lower, loadings[, own, drop = FALSE])^2))
  sigma(fit)^2 * unlist(squares, use.names = FALSE)
}

effect_quantities <- function(fit, units) {
  by_ranef <- getME(fit, "q") <= MOST_EFFECTS
  effects <- ranef(fit, condVar = by_ranef)
  owners <- attr(getME(fit, "flist"), "assign")
  variances <- if (by_ranef) {
    rapply(lapply(effects, attr, "postVar"), function(block) lapply(seq_len(nrow(block)), function(i) block[i, i, ]))
  } else {
    by_term <- split(conditional_variances(fit), rep(seq_along(owners), diff(getME(fit, "Gp"))))
    unlist(Map(function(own, unit) t(matrix(own, length(unit))), by_term, units)[order(owners)], use.names = FALSE)
  }
  parts <- Map(function(group, modes, unit) {
    data.frame(term = paste(group, rep(names(modes), each = nrow(modes)), rownames(modes), sep = ", "),
               mode = unlist(modes, use.names = FALSE), unit = rep(unname(unlist(unit)), each = nrow(modes)))
  }, names(effects), effects, split(units, owners))
  all <- do.call(rbind, unname(parts))
  condvar <- list(condvar = quantity(variances, all$unit, all$term))
  c(list(ranef = quantity(all$mode, sqrt(all$unit), all$term)), if (by_ranef) condvar else from(OWN_CODE, condvar))
}

# For a/b/c the older lme4 names a factor c:(b:a).
with_plain_names <- function(fit) {
  plain <- function(name) if (grepl(":\\(.*\\)$", name)) plain(sub(":\\((.*)\\)$", ":\\1", name)) else name
  names(fit@cnms) <- vapply(names(fit@cnms), plain, "")
  names(fit@flist) <- vapply(names(fit@flist), plain, "")
  fit
}

# `more` counts parameters that the object does not.
mixed_quantities <- function(fit, covariance, loglik, more = 0) {
  if (!HAS_STRUCTURES) fit <- with_plain_names(fit)
  units <- variance_units(fit)
  c(row_quantities(fit), list(groups = quantity(ngrps(fit)), df_residual = quantity(df.residual(fit) - more)),
    likelihood_quantities(loglik, attr(logLik(fit), "df") + more, nobs(fit)),
    coefficient_quantities(fixef(fit), covariance), list(statistic = statistic_quantity(fixef(fit), covariance)),
    variance_quantities(fit, units), effect_quantities(fit, units))
}
