# Wald tests of several contrasts at once, by car.

NO_TEST <- data.frame(statistic = NA_real_, num_df = 0, den_df = NA_real_, p_value = NA_real_)

# All that car needs of a fit. The coefficients are in units of their errors, so that their scales cost no precision.
for_car <- function(fit, df, design = NULL) {
  errors <- errors_of(fit)
  estimates <- estimates_of(fit) / errors
  if (length(design)) estimates <- setNames(estimates[colnames(design$whole)], colnames(design$whole))
  structure(list(coefficients = estimates, covariance = cov2cor(covariance_of(fit)), df.residual = df,
                 terms = design$terms, x = design$whole, formula = if (length(design)) formula(design$terms)),
            class = "for_car")
}
.S3method("vcov", "for_car", function(object, ...) object$covariance)
.S3method("model.matrix", "for_car", function(object, ...) object$x)

# By F, or by chi-square if `df` is infinite. Rows that others determine do not count.
joint_test <- function(contrasts, fit, df, rhs = 0) {
  if (!any(contrasts != 0)) return(NO_TEST)
  view <- for_car(fit, df)
  rows <- t(t(contrasts) * errors_of(fit))
  kept <- with(qr(t(rows)), pivot[seq_len(rank)])
  size <- sqrt(rowSums(rows^2))
  test <- if (is.finite(df)) "F" else "Chisq"
  found <- car::linearHypothesis(view, (rows / size)[kept, , drop = FALSE], (rhs / size)[kept], test = test)
  data.frame(statistic = found[2, test], num_df = found$Df[2], den_df = df, p_value = found[2, ncol(found)])
}

joint_tests <- function(hypotheses, fit, df) {
  do.call(rbind, c(list(NO_TEST[0, ]), lapply(hypotheses, joint_test, fit, df)))
}

# Linear models also have the sums of squares that their tests imply.
with_squares <- function(table, variance) {
  if (is.null(variance)) return(table)
  table$sum_sq <- variance * table$statistic * ifelse(is.finite(table$den_df), table$num_df, 1)
  table$mean_sq <- table$sum_sq / pmax(table$num_df, 1)
  table
}

residual_variance <- function(fit) if (is_lmer(fit) || (is_lm(fit) && !is_robust(fit))) sigma(fit)^2

wald_quantities <- function(table, terms, fit) {
  variance <- residual_variance(fit)
  column_quantities(with_squares(table, variance), terms, c(variance, 0)[1])
}
