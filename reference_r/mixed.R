# What the audits of lmer and glmer share.

library(lme4)

# lme4 cannot evaluate a call such as factor(id) after a bar, so compute it first, under its own text as its name.
mixed_caller <- function(model) {
  model_caller(model, function(formula) {
    scope <- environment(formula)
    named <- function(x, in_group) {
      if (!is.call(x) || identical(x[[1]], quote(I))) return(x)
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
standardised_term <- function(covariance, zt, weight) {
  k <- covariance@nc
  z <- sapply(seq_len(k), function(i) Matrix::colSums(zt[seq(i, nrow(zt), by = k), , drop = FALSE]))
  z <- z * sqrt(weight)
  size <- sqrt(colMeans(z^2))
  if (is(covariance, "Covariance.us")) {
    basis <- if (qr(z)$rank == k) qr.R(qr(z)) / sqrt(nrow(z)) else diag(size, k)
    low <- lower.tri(basis, diag = TRUE)
    mapped <- function(by) function(x) { # The Cholesky factor of (by L)(by L)', which may be singular.
      upper <- qr.R(qr(t(by %*% replace(0 * basis, low, x)), tol = 0))
      t(upper * ifelse(diag(upper) < 0, -1, 1))[low]
    }
    term <- list(to_par = mapped(backsolve(basis, diag(k))), from_par = mapped(basis),
                 lower = rep(-Inf, sum(low)), upper = rep(Inf, sum(low)))
  } else {
    if (covariance@hom) size <- sqrt(mean(size^2))
    basis <- diag(size, k)
    size <- c(size, 1)[seq_len(getParLength(covariance))]
    lower <- getLower(covariance) + 1e-9 # lme4 cannot represent these structures exactly on a bound.
    upper <- getUpper(covariance) - 1e-9
    term <- list(to_par = function(x) x / size, from_par = function(par) pmin(pmax(par * size, lower), upper),
                 lower = lower, upper = upper)
  }
  c(term, list(start = ifelse(getLower(covariance) == 0, 1, 0),
               zt = kronecker(Matrix::Diagonal(nrow(zt) / k), t(backsolve(basis, diag(k)))) %*% zt))
}

# The result of lFormula or glFormula on orthonormal columns. It is the same model, but in the user's columns a
# year or an income costs lme4's deviance its precision and defeats the optimiser. `weight` is a typical precision.
standardised <- function(parts, weight = 1) {
  terms <- Map(standardised_term, parts$reTrms$reCovs, parts$reTrms$Ztlist, weight)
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
  best <- minima[[which.min(sapply(minima, value))]]
  gain <- value(best) - value(observe(candidate)$value)
  if (isTRUE(flat) && isTRUE(abs(gain) <= 1e-9)) {
    say_restarted(
      "The variances are not identified: R's own deviance is the same at pyport's estimates, so R reports there."
    )
    return(structure(candidate, flat = TRUE))
  }
  if (!isTRUE(gain > 1e-9)) return(if (is.null(best)) stop("no search ended.") else best)
  say_restarted(sprintf("R's own deviance is lower by %.3g at pyport's estimates, so R was restarted there.", gain))
  search(candidate)
}

# An lme4 optimiser that only evaluates `optimum`.
stay_at <- function(optimum) function(par, fn, lower, upper, control) list(par = optimum, fval = fn(optimum), conv = 0)

# lmer and glmer first evaluate their own start, which fails for a slope on a huge scale. This builds their result
# from its modules, starting at `par`.
assembled <- function(parts, par, make_deviance) {
  terms <- parts$reTrms
  mkTheta <- getFromNamespace("mkMkTheta", "lme4")(terms$reCovs)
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

variance_quantity <- function(fit, units) {
  table <- as.data.frame(VarCorr(fit))
  unit <- function(group, name) if (is.na(name)) sigma(fit)^2 else units[[group]][[name]]
  second <- ifelse(is.na(table$var2), table$var1, table$var2)
  terms <- apply(table[c("grp", "var1", "var2")], 1, function(row) paste(na.omit(row), collapse = ", "))
  quantity(table$vcov, sqrt(mapply(unit, table$grp, table$var1) * mapply(unit, table$grp, second)), unname(terms))
}

effect_quantities <- function(fit, units) {
  effects <- ranef(fit)
  by_factor <- split(units, attr(getME(fit, "flist"), "assign"))
  parts <- Map(function(group, modes, unit) {
    blocks <- attr(modes, "postVar")
    variances <- lapply(if (is.list(blocks)) blocks else list(blocks), function(block) {
      lapply(seq_len(nrow(block)), function(i) block[i, i, ])
    })
    data.frame(term = paste(group, rep(names(modes), each = nrow(modes)), rownames(modes), sep = ", "),
               mode = unlist(modes, use.names = FALSE), variance = unlist(variances, use.names = FALSE),
               unit = rep(unname(unlist(unit)), each = nrow(modes)))
  }, names(effects), effects, by_factor)
  all <- do.call(rbind, unname(parts))
  list(ranef = quantity(all$mode, sqrt(all$unit), all$term), condvar = quantity(all$variance, all$unit, all$term))
}

mixed_quantities <- function(fit, covariance = as.matrix(vcov(fit)), loglik = as.numeric(logLik(fit)),
                             count = attr(logLik(fit), "df")) {
  units <- variance_units(fit)
  c(row_quantities(fit), list(groups = quantity(ngrps(fit))),
    likelihood_quantities(loglik, count, nobs(fit)),
    coefficient_quantities(fixef(fit), covariance),
    list(variance = variance_quantity(fit, units)),
    effect_quantities(fit, units))
}
