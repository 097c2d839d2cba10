# Tests of a linear mixed model by lmerTest and pbkrtest, and the same where their known faults are avoided.

lmertest_ddf <- function(ddf) c(satterthwaite = "Satterthwaite", `kenward-roger` = "Kenward-Roger")[[ddf]]

as_tested <- function(fit, jacobians = list(), spread = matrix(0, 0, 0)) {
  loadNamespace("lmerTest")
  tested <- as(fit, "lmerModLmerTest")
  tested@sigma <- sigma(fit)
  tested@vcov_beta <- as.matrix(vcov(fit))
  tested@Jac_list <- jacobians
  tested@vcov_varpar <- spread
  tested
}

# The derivatives come from the deviance in standardised columns. About its profile, log sigma^2 is independent of the
# other parameters and has variance 2 / degrees.
with_sound_derivatives <- function(fit, model) {
  optimum <- attr(fit, "optimum")
  problem <- optimum$problem
  state <- environment(optimum$deviance_at)
  count <- length(lme4::fixef(fit))
  degrees <- nobs(fit) - lme4::isREML(fit) * count
  covariance_at <- function(x) {
    optimum$deviance_at(x)
    c(problem$to_beta %*% state$pp$unsc() %*% t(problem$to_beta)) * (state$resp$wrss() + state$pp$sqrL(1)) / degrees
  }
  local <- model$functions$local_derivatives(optimum$x, problem$lower, problem$upper, step = 0.05)
  slopes <- cbind(covariance_at(optimum$x), if (any(local$free)) local$jacobian(covariance_at))
  spread <- c(list(2 / degrees), if (any(local$free)) list(2 * MASS::ginv(local$hessian(optimum$deviance_at))))
  as_tested(fit, lapply(asplit(slopes, 2), matrix, count), as.matrix(Matrix::bdiag(spread)))
}

# The same model with standardised random effects, and without weights: each row is multiplied by the root of its own.
with_rescaled_rows <- function(fit, model) {
  parts <- model$functions$mixed_caller(model)(lme4::lFormula, list(REML = TRUE))
  optimum <- attr(fit, "optimum")
  root <- sqrt(weights(fit))
  offset <- model.offset(parts$fr)
  parts$fr[[1]] <- root * (parts$fr[[1]] - if (is.null(offset)) 0 else offset)
  for (column in c(attr(terms(parts$fr), "offset"), which(names(parts$fr) == "(offset)"))) parts$fr[[column]] <- 0
  parts$fr$`(weights)` <- NULL
  parts$X[] <- root * parts$X
  parts$reTrms$Zt <- optimum$problem$parts$reTrms$Zt %*% Matrix::Diagonal(x = root)
  as_tested(model$functions$assembled(parts, optimum$x, lme4::mkLmerDevfun))
}

# `ask(tested)` turns lmerTest's fit into quantities. Where `ask_soundly` asks another question, `fault` says why.
by_lmertest <- function(fit, model, ddf, claimed, ask, ask_soundly = ask, fault = NULL) {
  by_pbkrtest <- ddf == "kenward-roger"
  tested <- if (by_pbkrtest) as_tested(fit) else tryCatch(model$functions$with_tests(fit), error = function(e) {
    message("lmerTest: ", conditionMessage(e))
  })
  if (is.null(tested) && model$run != "tight") return(NULL)
  found <- if (is.null(tested)) {
    lapply(ask(with_sound_derivatives(fit, model)), function(own) replace(own, "values", list(NA * own$values)))
  } else {
    ask(tested)
  }
  found <- from(if (by_pbkrtest) "pbkrtest" else "lmerTest", found)
  if (model$run != "tight" || !disputed(found, claimed)) return(found)
  if (isTRUE(attr(attr(fit, "optimum")$x, "flat"))) {
    for (name in intersect(c("df", "den_df", "p_value", "lower", "upper"), names(found))) {
      found[[name]] <- without(found[[name]], !is.na(found[[name]]$terms), "the variances are not identified")
    }
    return(found)
  }
  if (!by_pbkrtest) {
    sound <- ask_soundly(with_sound_derivatives(fit, model))
    return(with_independent(found, sound, c(fault, "lmertest-derivatives")[1]))
  }
  fault <- c(if (any(weights(fit) != 1)) "pbkrtest-weights", fault, "pbkrtest-scaling")[1]
  with_independent(found, observe(ask_soundly(with_rescaled_rows(fit, model)))$value, fault)
}

# A test and an interval for each row of `contrasts`, as quantities.
row_tests <- function(fit, model, contrasts, terms, ddf, claimed, rhs = 0, level = 0.95) {
  if (!ddf %in% c("satterthwaite", "kenward-roger") || !nrow(contrasts)) {
    df <- if (nrow(contrasts)) fixed_df(fit, model, ddf) else Inf
    return(column_quantities(single_tests(contrasts, estimates_of(fit), covariance_of(fit), df, rhs, level), terms))
  }
  by_lmertest(fit, model, ddf, claimed, function(tested) {
    one <- function(row, value) {
      lmerTest::contest1D(tested, row, rhs = value, ddf = lmertest_ddf(ddf), confint = TRUE, level = level)
    }
    table <- do.call(rbind, Map(one, lapply(asplit(contrasts, 1), c), rhs))
    table <- table[c("Estimate", "Std. Error", "df", "lower", "upper", "t value", "Pr(>|t|)")]
    names(table) <- c("estimate", "std_error", "df", "lower", "upper", "statistic", "p_value")
    column_quantities(table, terms)
  })
}

# The same for each coefficient.
coefficient_tests <- function(fit, model, ddf, claimed, level = 0.95) {
  terms <- names(estimates_of(fit))
  found <- row_tests(fit, model, diag(length(terms)), terms, ddf, claimed, level = level)
  if (is_lmer(fit)) return(found)
  as_audited(found, model, function(estimates, errors) {
    unit <- diag(length(terms))
    table <- single_tests(unit, estimates[terms], unit * errors[terms]^2, fixed_df(fit, model, ddf), level = level)
    column_quantities(table, terms)
  })
}
