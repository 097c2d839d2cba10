# Tests of fits against each other.

source("wald.R", local = TRUE)
source("joint_tests.R", local = TRUE)
source("term_hypotheses.R", local = TRUE)
source("refits.R", local = TRUE)

# R's anova of these fits. It names them by their expressions, so each gets a short one.
anova_of <- function(fits, ...) {
  names(fits) <- paste0("m", seq_along(fits))
  eval(as.call(c(quote(anova), lapply(names(fits), as.name), list(...))), list2env(fits))
}

# As in geepack: that the larger fit's predictor lies in the span of the smaller one's columns.
wald_comparison <- function(fits, models, labels) {
  npar <- lengths(lapply(fits, estimates_of))
  order <- order(npar)
  x <- Map(function(fit, model) fixed_design(fit, model)$x, fits, models)
  tests <- Map(head(order, -1), order[-1], f = function(small, large) {
    errors <- errors_of(fits[[large]])
    inner <- qr.coef(qr(x[[large]], tol = 1e-10), x[[small]]) / errors
    joint_test(t(MASS::Null(inner) / errors), fits[[large]], Inf)
  })
  tests <- do.call(rbind, c(list(NA * NO_TEST), tests))
  table <- data.frame(npar = npar[order], statistic = tests$statistic, df = tests$num_df, p_value = tests$p_value)
  from("car", column_quantities(table, labels[order]))
}

as_ml <- function(fit, model, run) {
  if (!is_lmer(fit) || !lme4::isREML(fit)) return(fit)
  if (run == "default") return(lme4::refitML(fit))
  model$given$reml <- FALSE
  model[c("estimates", "flat", "run")] <- list(NULL, FALSE, run)
  refit(model)
}

result_comparison <- function(fit, model, fits, models, labels, refit = TRUE) {
  if (model$script %in% c("geeglm.R", "sor.R")) return(wald_comparison(fits, models, labels))
  if (refit) fits <- Map(as_ml, fits, models, model$run)
  table <- likelihood_rows(fits)
  order <- order(table$npar)
  fits <- fits[order]
  table <- table[order, ]
  table <- cbind(table, deviance = -2 * table$loglik, rbind(NA, ratio_tests(head(table, -1), table[-1, ])))
  all_are <- function(test, ...) all(vapply(fits, test, NA, ...))
  if (all_are(has_dispersion)) {
    found <- anova_of(if (all_are(is_lm)) fits else Map(as_glm, fits, models[order]), test = "F")
    table[c("deviance", "statistic", "df", "p_value")] <- found[c(2, 5, 3, 6)]
  } else if (all_are(inherits, "merMod") && !all_are(function(own) length(attr(own, "shape")) > 0)) {
    table$statistic <- anova_of(fits, refit = FALSE)$Chisq
  }
  column_quantities(table, labels[order])
}

# lmerTest lists the smaller models. Its own refits use lme4's defaults, so the tight run repeats them.
result_ranova <- function(fit, model) {
  typed <- as_typed(with_formula(fit, model, formula_of(fit, model)), reml = TRUE)
  own <- model$functions$fitter(typed)()
  scope <- environment(formula(own))
  for (name in intersect(c("data", "subset", "weights", "offset"), names(own@call))) {
    own@call[[name]] <- eval(own@call[[name]], scope$.data, scope) # lmerTest's call of lm would not find them.
  }
  found <- eval(quote(lmerTest::ranova(.fit)), list(.fit = own), scope)
  table <- setNames(as.data.frame(found), c("npar", "loglik", "aic", "statistic", "df", "p_value"))
  if (model$run == "tight") {
    rows <- lapply(seq_len(nrow(table))[-1], function(row) {
      formula <- attr(found, "formulae")[[rownames(found)[row]]]
      if (!length(find_bars(formula))) return(table[row, 1:3])
      likelihood_row(refit_formula(fit, model, formula))[1:3]
    })
    table <- reductions(do.call(rbind, c(list(likelihood_row(fit)[1:3]), rows)))
  }
  from("lmerTest", column_quantities(table, rownames(found)))
}
