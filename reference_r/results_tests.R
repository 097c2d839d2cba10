# Tests of one fit's terms and contrasts.

source("wald.R", local = TRUE)
source("denominator_df.R", local = TRUE)
source("joint_tests.R", local = TRUE)
source("term_hypotheses.R", local = TRUE)
source("refits.R", local = TRUE)

lmertest_quantities <- function(table, terms, fit) {
  table <- as.data.frame(table)[c("F value", "NumDF", "DenDF", "Pr(>F)", "Sum Sq", "Mean Sq")]
  names(table) <- c(names(NO_TEST), "sum_sq", "mean_sq")
  table$num_df[is.na(table$num_df)] <- 0
  column_quantities(table, terms, sigma(fit)^2)
}

lmertest_joint <- function(hypotheses, tested, ddf, rhs = 0) {
  one <- function(rows) lmerTest::contestMD(tested, rows, rhs = rhs, ddf = lmertest_ddf(ddf))
  do.call(rbind, lapply(unname(hypotheses), one))
}

# `tabulate(tested, ddf)` is lmerTest's own table, which carries its hypotheses.
lmer_terms <- function(fit, model, type, ddf, claimed, tabulate) {
  design <- fixed_design(fit, model)
  if (!length(design$labels)) return(wald_quantities(NO_TEST[0, ], character(), fit))
  any_df <- as_tested(fit, list(as.matrix(vcov(fit))), diag(1e-3, 1))
  listed <- suppressMessages(tabulate(any_df, "Satterthwaite"))
  terms <- rownames(listed)
  theirs <- attr(listed, "hypotheses")[terms]
  sound <- setNames(design_hypotheses(design, type), design$labels)[terms]
  is_same <- mapply(same_hypothesis, theirs, sound, MoreArgs = list(errors_of(fit)))
  sound[is_same] <- theirs[is_same]
  fault <- if (!all(is_same)) "lmertest-containment"
  if (ddf == "asymptotic") {
    tests <- function(hypotheses) wald_quantities(joint_tests(hypotheses, fit, Inf), terms, fit)
    return(with_independent(from("car", tests(theirs)), if (length(fault)) tests(sound), fault))
  }
  ask <- function(tested) lmertest_quantities(tabulate(tested, lmertest_ddf(ddf)), terms, fit)
  ask_soundly <- function(tested) lmertest_quantities(lmertest_joint(sound, tested, ddf), terms, fit)
  by_lmertest(fit, model, ddf, claimed, ask, ask_soundly, fault)
}

# R leaves out the rows of terms that have no columns left.
on_terms <- function(table, terms, labels) {
  table <- table[match(labels, terms), , drop = FALSE]
  table[is.na(table$num_df) | table$num_df == 0, names(NO_TEST)] <- NO_TEST
  table
}

car_terms <- function(fit, design, type, df) {
  test <- if (is.finite(df)) "F" else "Chisq"
  found <- car::Anova(for_car(fit, df, design), type = type, test.statistic = test, singular.ok = TRUE)
  table <- data.frame(statistic = found[[test]], num_df = found$Df, den_df = df, p_value = found[[ncol(found)]])
  on_terms(table, rownames(found), design$labels)
}

wald_terms <- function(fit, design, type, df) {
  tested <- function(hypotheses) wald_quantities(joint_tests(hypotheses, fit, df), design$labels, fit)
  if (!length(design$labels)) return(tested(list()))
  sound <- tested(if (type == 3) type_3_hypotheses(design) else covariance_hypotheses(design, covariance_of(fit), type))
  # car::Anova has no type 1, and stops at a term that has no columns left.
  if (type == 1 || !all(seq_along(design$labels) %in% design$assign)) return(from("car", sound))
  found <- from("car", wald_quantities(car_terms(fit, design, type, df), design$labels, fit))
  if (type == 2) found else with_independent(found, sound, "car-type-3-contrasts")
}

sequential_lm <- function(fit, labels, df) {
  found <- anova(fit)
  table <- data.frame(statistic = found$`F value`, num_df = found$Df, den_df = df, p_value = found$`Pr(>F)`)
  if (is.infinite(df)) {
    table$statistic <- table$statistic * table$num_df
    table$p_value <- pchisq(table$statistic, table$num_df, lower.tail = FALSE)
  }
  wald_quantities(on_terms(table, rownames(found), labels), labels, fit)
}

analysis_of_deviance <- function(fit, labels, df) {
  dispersion <- dispersion_of(fit)
  fit$control$epsilon <- min(fit$control$epsilon, 1e-10)
  found <- anova(structure(fit, class = c("glm", "lm")), dispersion = dispersion, test = FALSE)[-1, ]
  fall <- ifelse(found$Df > 0, found$Deviance / dispersion, NA)
  column_quantities(terms = labels, variance = dispersion, data.frame(
    statistic = if (is.finite(df)) fall / found$Df else fall, num_df = found$Df, den_df = rep(df, nrow(found)),
    p_value = pf(fall / found$Df, found$Df, df, lower.tail = FALSE), deviance = found$Deviance,
    residual_df = found$`Resid. Df`, residual_deviance = found$`Resid. Dev`))
}

# lme4 gives no p-values, so the chi-square test of each sum of squares is added.
sequential_glmer <- function(fit, labels) {
  found <- anova(fit)
  table <- data.frame(statistic = found$`Sum Sq`, num_df = found$npar, den_df = rep(Inf, nrow(found)),
                      p_value = pchisq(found$`Sum Sq`, found$npar, lower.tail = FALSE), sum_sq = found$`Sum Sq`,
                      mean_sq = found$`Mean Sq`)
  column_quantities(on_terms(table, rownames(found), labels), labels, 1)
}

# Each term's Wald test in the refit that ends with it, which is what geepack's anova does.
sequence_of_refits <- function(fit, model, labels, ddf) {
  rows <- lapply(seq_along(labels), function(term) {
    later <- labels[-seq_len(term)]
    own <- if (length(later)) refit_formula(fit, model, without_terms_of(fit, model, later)) else fit
    assign <- fixed_design(own, model)$assign
    joint_test(diag(length(assign))[assign == term, , drop = FALSE], own, fixed_df(own, model, ddf))
  })
  from("car", column_quantities(do.call(rbind, c(list(NO_TEST[0, ]), rows)), labels))
}

result_anova <- function(fit, model, type = NULL, ddf = NULL, claimed = NULL) {
  is_sequential <- model$script %in% c("glm.R", "glmer.R", "geeglm.R")
  type <- if (is.null(type)) 3 - 2 * is_sequential else (match(type, c(1:3, "I", "II", "III")) - 1) %% 3 + 1
  joint <- ddf_of(fit, model, ddf, "joint")
  if (is_lmer(fit)) {
    return(lmer_terms(fit, model, type, joint, claimed, function(tested, ddf) anova(tested, type = type, ddf = ddf)))
  }
  design <- fixed_design(fit, model)
  labels <- design$labels
  if (type > 1 || !is_sequential) return(wald_terms(fit, design, type, fixed_df(fit, model, joint)))
  if (is_robust(fit) || model$script == "geeglm.R") return(sequence_of_refits(fit, model, labels, joint))
  if (inherits(fit, "merMod")) return(sequential_glmer(fit, labels))
  df <- fixed_df(fit, model, ddf_of(fit, model, ddf, "single"))
  if (is_lm(fit)) sequential_lm(fit, labels, df) else analysis_of_deviance(fit, labels, df)
}

# `weights` has the rows of the contrasts, over the coefficients named in `columns` or else over all.
result_contest <- function(fit, model, weights, labels, columns = NULL, rhs = 0, joint = TRUE, level = 0.95, ddf = NULL,
                           claimed = NULL) {
  terms <- names(estimates_of(fit))
  contrasts <- matrix(0, length(weights), length(terms))
  contrasts[, if (is.null(columns)) seq_along(terms) else match(columns, terms)] <- do.call(rbind, weights)
  ddf <- ddf_of(fit, model, ddf, if (joint) "joint" else "single")
  if (!joint) return(row_tests(fit, model, contrasts, labels, ddf, claimed, rhs, level))
  if (!is_lmer(fit) || ddf == "asymptotic") {
    return(from("car", wald_quantities(joint_test(contrasts, fit, fixed_df(fit, model, ddf), rhs), "contrasts", fit)))
  }
  by_lmertest(fit, model, ddf, claimed, function(tested) {
    lmertest_quantities(lmertest_joint(list(contrasts), tested, ddf, rhs), "contrasts", fit)
  })
}

drop1_tests <- function(table) {
  last <- ncol(table)
  data.frame(statistic = table[[last - 1]], df = table[[1]], p_value = table[[last]])
}

result_drop1 <- function(fit, model, ddf = NULL, claimed = NULL) {
  if (is_lmer(fit)) {
    ddf <- ddf_of(fit, model, ddf, "joint")
    return(lmer_terms(fit, model, 2, ddf, claimed, function(tested, ddf) drop1(tested, ddf = ddf)))
  }
  labels <- drop.scope(terms(fit))
  terms <- c("<none>", labels)
  smaller <- lapply(labels, function(label) {
    if (inherits(fit, "lm")) return(refit_without_columns(fit, model, label))
    refit_formula(fit, model, without_terms_of(fit, model, label))
  })
  table <- reductions(likelihood_rows(c(list(fit), smaller)))
  if (inherits(fit, "merMod") || !length(labels)) return(column_quantities(table, terms))
  # drop1's own AIC leaves out a constant, so only its tests are taken.
  tests <- drop1_tests(drop1(fit, test = if (has_dispersion(fit)) "F" else "Chisq"))
  tests$statistic[tests$df %in% 0] <- if (has_dispersion(fit)) NA else 0
  found <- column_quantities(replace(table, names(tests), tests), terms)
  if (inherits(fit, "negbin")) return(with_independent(found, column_quantities(table, terms), "drop1-fixed-theta"))
  if (is_lm(fit) || !has_dispersion(fit)) return(found)
  pairs <- do.call(rbind, lapply(smaller, function(own) anova(own, fit, test = "F")[2, c("F", "Pr(>F)")]))
  sound <- column_quantities(setNames(rbind(NA, pairs), c("statistic", "p_value")), terms)
  with_independent(found, sound, "drop1-mean-deviance")
}
