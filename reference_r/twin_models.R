# Twin models in OpenMx. Complete covariates are definition variables, and incomplete ones are modelled.

source("openmx.R", local = TRUE)
source("twins.R", local = TRUE)

labelled <- function(name, labels, values, type = "Full", ...) {
  mxMatrix(type, nrow(labels), ncol(labels), !is.na(labels), values, labels, ..., name = name)
}

# For each twin of MZ and DZ pairs, the number of its mean or variance.
CELLS <- list(free = rbind(MZ = 1:2, DZ = 3:4), zygosity = rbind(MZ = c(1, 1), DZ = 2),
              equal = rbind(MZ = c(1, 1), DZ = 1))

# The phenotypes' covariance R, the Shifts of their means from the first twin's of MZ pairs, and any thresholds.
# `model$cells` asks for a saturated model, and names the CELLS of its means and of its variances.
phenotype_parts <- function(model, kind, start) {
  liability <- length(start$cuts) > 0
  cells <- lapply(CELLS[if (length(model$cells)) model$cells else "equal"], function(own) own[kind, ])
  covariance <- if (length(model$cells)) {
    variances <- if (liability) c(NA, NA) else paste0("variance", cells[[2]])
    labels <- matrix(c(variances[1], rep(paste0("covariance", kind), 2), variances[2]), 2)
    bound <- if (liability) 0.9999 + diag(2) else NA # OpenMx would not notice a correlation above one.
    list(labelled("R", labels, start$variance * (0.3 + diag(0.7, 2)), "Symm", lbound = -bound, ubound = bound))
  } else {
    letters <- strsplit(model$components, "")[[1]]
    list(mxMatrix("Full", 1, length(letters), FALSE, RESEMBLANCE[kind, letters], name = "r"),
         mxAlgebra(rbind(cbind(sum(top.V), r %*% top.V), cbind(r %*% top.V, sum(top.V))), name = "R"))
  }
  shifts <- ifelse(cells[[1]] > 1 & !liability, paste0("shift", cells[[1]]), NA_character_)
  cuts <- outer(seq_along(start$cuts), cells[[1]], function(cut, cell) {
    ifelse(cut == 1 & cell == 1, NA_character_, paste0("cut", cut, ifelse(cell > 1, paste0("_", cell), "")))
  })
  c(covariance, labelled("Shifts", t(shifts), 0), if (liability) labelled("Cuts", cuts, start$cuts))
}

# A pair's values are both phenotypes, the first twin's incomplete covariates, and those of the second that can differ.
zygosity_model <- function(model, twins, kind, start) {
  pairs <- twins$dz == (kind == "DZ")
  alike <- pairs | model$pooled
  tag <- if (model$pooled) "all" else kind
  shared <- vapply(twins$modelled, function(own) own$shared[1 + (kind == "DZ")], NA)
  incomplete <- lapply(1:2, twin_columns, twins = twins, columns = twins$incomplete)
  incomplete[[1]][, shared] <- pmax(incomplete[[1]], incomplete[[2]], na.rm = TRUE)[, shared]
  values <- cbind(matrix(twins$y[twins$places], ncol = 2), incomplete[[1]], incomplete[[2]][, !shared, drop = FALSE])
  covariate <- c(0, 0, seq_along(shared), which(!shared))
  owner <- c(1, 2, ifelse(shared, 3, 1), rep(2, sum(!shared)))
  given <- lapply(1:2, twin_columns, twins = twins, columns = twins$conditioned, fill = TRUE)
  given[[3]] <- (given[[1]] + given[[2]]) / 2
  width <- length(twins$conditioned)

  means <- matrix(NA_character_, 3 * width, ncol(values))
  starts <- matrix(0, 3 * width, ncol(values))
  for (i in seq_along(owner)) {
    basis <- qr(do.call(rbind, lapply(given[if (owner[i] == 3) 3 else 1:2], function(x) x[alike, , drop = FALSE])))
    kept <- if (covariate[i]) sort(basis$pivot[seq_len(basis$rank)]) else seq_len(width)
    labels <- if (covariate[i]) paste("g", tag, covariate[i], kept, sep = "_") else paste0("b", twins$conditioned)
    means[(owner[i] - 1) * width + kept, i] <- labels
    own <- if (covariate[i]) {
      mean(twins$x[, twins$incomplete[covariate[i]]], na.rm = TRUE) / given[[1]][1, 1]
    } else {
      start$beta[twins$conditioned]
    }
    starts[(owner[i] - 1) * width + seq_along(own), i] <- own
  }
  cells <- function(f) outer(seq_along(owner), seq_along(owner), f)
  both <- cells(function(i, j) covariate[i] & covariate[j])
  within <- cells(function(i, j) owner[i] == owner[j] & owner[i] < 3)
  spreads <- ifelse(both, paste(ifelse(within, "total", "between"), tag, cells(function(i, j) {
    paste(pmin(covariate[i], covariate[j]), pmax(covariate[i], covariate[j]), sep = "_")
  }), sep = "_"), NA_character_)
  variances <- c(0, apply(twins$x[, twins$incomplete, drop = FALSE], 2, var, na.rm = TRUE))[covariate + 1]
  paths <- ifelse(cells(function(i, j) !covariate[i] & covariate[j] & (owner[j] == owner[i] | owner[j] == 3)),
                  cells(function(i, j) paste0("b", c(0, twins$incomplete)[covariate[j] + 1])), NA_character_)
  slopes <- cells(function(i, j) c(0, start$beta[twins$incomplete])[covariate[j] + 1])

  given <- `colnames<-`(do.call(cbind, given), paste0("c", seq_len(3 * width)))[pairs, , drop = FALSE]
  varies <- apply(given, 2, function(x) any(x != x[1])) & rowSums(!is.na(means)) > 0
  data <- as.data.frame(`colnames<-`(values, paste0("w", seq_along(owner))))[pairs, ]
  cuts <- length(twins$categories) - 1
  if (cuts > 0) data <- mxFactor(data, seq_along(twins$categories))
  definitions <- ifelse(varies, paste0("data.", colnames(given)), NA)
  spread_starts <- cells(function(i, j) variances[i] * (covariate[i] == covariate[j]) * ifelse(i == j, 1, 0.4))
  mxModel(kind, mxData(cbind(data, given[, varies, drop = FALSE]), "raw"), mxFitFunctionML(),
    mxMatrix("Full", 1, 3 * width, FALSE, given[1, ], definitions, name = "Given"),
    labelled("Means", means, starts), labelled("Paths", paths, ifelse(is.na(paths), diag(length(owner)), slopes)),
    labelled("Spreads", spreads, spread_starts, "Symm"),
    phenotype_parts(model, kind, start),
    mxMatrix("Full", length(owner), 2, FALSE, diag(1, length(owner), 2), name = "Y"),
    # OpenMx's own operator for such products is masked by Matrix's once lme4 is attached.
    mxAlgebra(Paths %*% (Spreads + Y %*% R %*% t(Y)) %*% t(Paths), name = "S"),
    mxAlgebra((Given %*% Means + Shifts %*% t(Y)) %*% t(Paths), name = "M"),
    mxExpectationNormal("S", "M", names(data), thresholds = if (cuts > 0) "Cuts" else NA))
}

# Returns the OpenMx model, and `read`, which maps its parameters to the coefficients, components, shares and
# thresholds.
twin_model <- function(model, twins) {
  letters <- strsplit(model$components, "")[[1]]
  liability <- length(twins$categories) > 0
  known <- !is.na(twins$y)
  if (liability) {
    cuts <- qnorm(head(cumsum(table(twins$y)), -1) / sum(known))
    start <- list(beta = c(-cuts[1] / twins$x[1, 1], numeric(ncol(twins$x) - 1)), cuts = cuts - cuts[1], variance = 1)
  } else {
    mean_filled <- apply(twins$x, 2, function(x) replace(x, is.na(x), mean(x, na.rm = TRUE)))
    plain <- lm.fit(mean_filled[known, , drop = FALSE], twins$y[known])
    start <- list(beta = plain$coefficients, variance = mean(plain$residuals^2))
  }
  power <- 1 + model$bounded
  free <- letters != "E" | !liability
  equal_parts <- free * (start$variance / length(letters))^(1 / power)
  # A liability's E is what the others leave. It is kept positive, or OpenMx could end at a correlation above one.
  variances <- if (liability) "Parts + Rest %x% max(1 - sum(Parts), 1e-8)" else "Parts"
  top <- mxModel("top", labelled("P", matrix(ifelse(free, letters, NA_character_)), equal_parts),
    mxMatrix("Full", length(letters), 1, FALSE, as.numeric(!free), name = "Rest"),
    mxAlgebraFromString(gsub("Parts", paste("P ^", power), variances), name = "V"))
  kinds <- c("MZ", "DZ")[c(any(!twins$dz), any(twins$dz))]
  read <- function(x) {
    variances <- x[letters[free]]^power
    variances <- setNames(c(variances, if (liability) 1 - sum(variances)), letters) * twins$unit^2
    beta <- setNames(twins$beta(x[paste0("b", seq_len(ncol(twins$x)))]), colnames(twins$x))
    cuts <- if (liability) c(0, x[paste0("cut", seq_along(start$cuts))[-1]]) - beta[1]
    c(beta, variances, shares_of(variances),
      if (liability) setNames(cuts, paste(head(twins$categories, -1), twins$categories[-1], sep = "|")))
  }
  write <- function(estimates) { # For a liability.
    fixed <- seq_len(ncol(twins$x))
    beta <- solve(apply(diag(length(fixed)), 2, twins$beta), estimates[fixed], tol = 0)
    cuts <- tail(estimates, length(start$cuts)) + estimates[1]
    c(
      setNames(beta, paste0("b", fixed)),
      setNames(estimates[length(fixed) + which(free)]^(1 / power), letters[free]),
      setNames(cuts, paste0("cut", seq_along(cuts)))[-1]
    )
  }
  groups <- lapply(kinds, zygosity_model, model = model, twins = twins, start = start)
  if (length(model$cells)) top <- list()
  list(model = mxModel("twins", top, groups, mxFitFunctionMultigroup(kinds)), read = read, write = write, twins = twins)
}

# The liability model's deviance at the parameters `x`, by mvtnorm's exact bivariate integral.
exact_deviance <- function(built, x) {
  twins <- built$twins
  model <- omxSetParameters(built$model, names(x), values = x)
  predictor <- twins$x %*% x[paste0("b", seq_len(ncol(twins$x)))]
  sum(vapply(intersect(c("MZ", "DZ"), names(model$submodels)), function(kind) {
    correlation <- mxEvalByName(paste0(kind, ".R"), model, compute = TRUE)
    if (abs(correlation[1, 2]) > 1) return(Inf)
    rows <- twins$places[twins$dz == (kind == "DZ"), , drop = FALSE]
    cuts <- rbind(-Inf, model[[kind]]$Cuts$values, Inf)
    limit <- function(shift, open) {
      limits <- cuts[cbind(twins$y[c(rows)] + shift, c(col(rows)))] - predictor[c(rows)]
      matrix(replace(limits, is.na(limits), open), ncol = 2)
    }
    -2 * sum(log(apply(cbind(limit(0, -Inf), limit(1, Inf)), 1, function(pair) {
      mvtnorm::pmvnorm(pair[1:2], pair[3:4], corr = matrix(c(1, correlation[2:3], 1), 2))
    })))
  }, 0))
}

# That deviance at OpenMx's estimates. If the errors are in dispute, Newton steps on it follow, which are slow.
exact_fit <- function(fit, disputed) {
  for (iteration in seq_len(8 * disputed)) {
    root <- with(eigen(fit$covariance, TRUE), vectors %*% diag(sqrt(abs(values)), length(values)))
    deviance_at <- function(move) exact_deviance(fit$built, fit$x + c(root %*% move))
    derive <- function(kind) kind(deviance_at, 0 * fit$x, method.args = list(eps = 0.01, r = 2))
    inverse <- MASS::ginv(derive(numDeriv::hessian))
    step <- c(inverse %*% derive(numDeriv::grad))
    fit[c("x", "covariance")] <- list(fit$x - c(root %*% step), 2 * root %*% inverse %*% t(root))
    if (max(abs(step)) < 1e-5) break
  }
  replace(fit, "deviance", exact_deviance(fit$built, fit$x))
}

fit_by_default <- function(model, twins) {
  built <- twin_model(model, in_units(twins, FALSE))
  c(run_by_default(built$model), list(built = built))
}

# `claimed` are pyport's estimates, if it has given any for this model.
fit_tightly <- function(model, twins, claimed = NULL) {
  standard <- in_units(twins, TRUE)
  built <- twin_model(model, standard)
  fit <- polish(run(built$model, mxComputeGradientDescent(tolerance = 1e-13)))
  if (length(twins$categories) && length(claimed)) { # OpenMx can stall on its integral's noise, or end with E < 0.
    claimed <- built$write(claimed)
    fits_here <- setequal(names(claimed), names(fit$x)) && !anyNA(claimed)
    if (fits_here && !isTRUE(exact_deviance(built, fit$x) < exact_deviance(built, claimed) + 1e-4)) {
      say_restarted("R's own deviance is lower at pyport's estimates, so R was restarted there.")
      fit <- polish(omxSetParameters(built$model, names(claimed), values = claimed))
    }
  }
  # Back in the data's units, each modelled value adds the logarithm of its own. A shared one counts once per pair.
  covariate_shifts <- vapply(twins$modelled, function(own) {
    counts <- rowSums(!is.na(matrix(twins$x[twins$places, own$columns], ncol = 2)))
    squared_unit <- var(twins$x[, own$columns], na.rm = TRUE) / var(standard$x[, own$columns], na.rm = TRUE)
    sum(ifelse(own$shared[twins$dz + 1], counts > 0, counts)) * log(squared_unit)
  }, 0)
  fit$deviance <- fit$deviance + 2 * sum(!is.na(twins$y)) * log(standard$unit) + sum(covariate_shifts)
  c(fit, list(built = built))
}
