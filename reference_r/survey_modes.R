# The random effects of a weighted model: the joint mode, with each level's density raised to its weight.

survey_effects <- function(fit, model) {
  survey <- fit$survey
  parts <- Map(function(term, covariance) {
    group <- survey$groups[[term$depth]]
    firsts <- match(seq_len(max(group)), group)
    k <- ncol(term$z)
    root <- with(eigen(covariance, TRUE), vectors %*% diag(sqrt(pmax(values, 0)), k))
    labels <- group_labels(as_language(term$group), raw_data(model))[survey$rows[firsts]]
    list(z = Matrix::sparseMatrix(row(term$z), (group - 1) * k + col(term$z), x = c(term$z)),
         root = kronecker(Matrix::Diagonal(length(firsts)), root),
         weights = rep(survey$multipliers[[term$depth + 1]][firsts], each = k),
         names = paste(term$group, colnames(term$z), rep(labels, each = k), sep = ", "))
  }, survey$terms, fit$found$covariances)
  field <- function(name) lapply(parts, `[[`, name)
  eta <- c(survey$x %*% coef(fit)) + survey$offset
  if (!length(parts)) return(list(eta = eta))
  root <- Matrix::bdiag(field("root"))
  z <- do.call(cbind, field("z")) %*% root
  prior <- unlist(field("weights"))
  w <- survey$multipliers[[1]] * survey$trials / c(fit$found$variance, 1)[1]
  u <- 0 * prior
  for (iteration in 1:200) {
    curvature <- Matrix::crossprod(z, w * survey$family$mu.eta(eta) * z) + Matrix::Diagonal(x = prior)
    score <- Matrix::crossprod(z, w * (survey$y - survey$family$linkinv(eta))) - prior * u
    step <- as.numeric(Matrix::solve(curvature, score))
    if (fit$link != "identity") step <- step / max(1, abs(as.numeric(z %*% step)))
    u <- u + step
    eta <- eta + as.numeric(z %*% step)
    if (max(abs(step)) < 1e-10) break
  }
  list(eta = eta, modes = setNames(as.numeric(root %*% u), unlist(field("names"))))
}
