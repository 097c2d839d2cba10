# Twin models in OpenMx. Complete covariates are definition variables, and incomplete ones are modelled.

source("openmx.R", local = TRUE)
source("twins.R", local = TRUE)

labelled <- function(name, labels, values, type = "Full") {
  mxMatrix(type, nrow(labels), ncol(labels), !is.na(labels), values, labels, name = name)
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
  letters <- strsplit(model$components, "")[[1]]
  definitions <- ifelse(varies, paste0("data.", colnames(given)), NA)
  spread_starts <- cells(function(i, j) variances[i] * (covariate[i] == covariate[j]) * ifelse(i == j, 1, 0.4))
  mxModel(kind, mxData(cbind(data, given[, varies, drop = FALSE]), "raw"), mxFitFunctionML(),
    mxMatrix("Full", 1, 3 * width, FALSE, given[1, ], definitions, name = "Given"),
    labelled("Means", means, starts), labelled("Paths", paths, ifelse(is.na(paths), diag(length(owner)), slopes)),
    labelled("Spreads", spreads, spread_starts, "Symm"),
    mxMatrix("Full", 1, length(letters), FALSE, RESEMBLANCE[kind, letters], name = "r"),
    mxMatrix("Full", length(owner), 2, FALSE, diag(1, length(owner), 2), name = "Y"),
    mxAlgebra(rbind(cbind(sum(top.V), r %*% top.V), cbind(r %*% top.V, sum(top.V))), name = "R"),
    mxAlgebra(Paths %&% (Spreads + Y %&% R), name = "S"), mxAlgebra(Given %*% Means %*% t(Paths), name = "M"),
    if (cuts > 0) labelled("Cuts", matrix(c(NA_character_, paste0("cut", seq_len(cuts))[-1]), cuts, 2), start$cuts),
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
  top <- mxModel("top", labelled("P", matrix(ifelse(free, letters, NA_character_)), equal_parts),
    mxMatrix("Full", length(letters), 1, FALSE, as.numeric(!free), name = "Rest"),
    mxAlgebraFromString(sprintf("P ^ %d + Rest %%x%% (1 - sum(P ^ %d))", power, power), name = "V"))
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
  list(model = mxModel("twins", top, groups, mxFitFunctionMultigroup(kinds)), read = read, write = write)
}

quantities <- function(model, twins, fit, read) {
  estimates <- read(fit$x)
  covariance <- delta_method(fit, read)
  fixed <- seq_len(ncol(twins$x))
  parts <- ncol(twins$x) + seq_len(nchar(model$components))
  shares <- estimates[parts + length(parts)]
  errors <- sqrt(diag(covariance))
  on_bound <- model$bounded & shares < 1e-8
  one_left <- sum(!on_bound) == 1
  pinned_shares <- parts[on_bound | one_left] + length(parts)
  errors[c(parts[on_bound], pinned_shares, parts[length(twins$categories) && one_left])] <- NA
  if (model$components == "ADE") errors[max(parts) + 4] <- errors[max(parts) + 3] # h2 is 1 - e2.
  units <- ifelse(is.na(errors), 0.05 * ifelse(seq_along(errors) %in% parts, sum(estimates[parts]), 1), errors)
  c(sample_quantities(twins), likelihood_quantities(-fit$deviance / 2, length(fit$x), length(twins$dz)),
    coefficient_quantities(estimates[fixed], covariance[fixed, fixed, drop = FALSE])["correlation"],
    list(estimate = quantity(estimates, units), std_error = quantity(errors, units, names(estimates)),
         p_value = p_quantity(2 * pnorm(-abs(estimates / errors)[fixed]))))
}

fit_tightly <- function(model, twins) {
  standard <- in_units(twins, TRUE)
  built <- twin_model(model, standard)
  fit <- polish(run(built$model, mxComputeGradientDescent(tolerance = 1e-13)))
  if (length(twins$categories)) { # OpenMx's search can stall on its integral's noise, or end with a negative E.
    claimed <- built$write(model$estimates)
    own_deviance <- exact_deviance(model, twins, built$read(fit$x))
    claimed_deviance <- exact_deviance(model, twins, built$read(claimed))
    if (!isTRUE(own_deviance < claimed_deviance + 1e-4)) {
      message("R's own deviance is lower at pyport's estimates, so R was restarted there.")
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
  structure(quantities(model, twins, fit, built$read), fit = fit, read = built$read)
}

# The liability model's deviance, by mvtnorm's exact bivariate integral.
exact_deviance <- function(model, twins, estimates) {
  letters <- strsplit(model$components, "")[[1]]
  cuts <- c(-Inf, tail(estimates, length(twins$categories) - 1) + estimates[1], Inf)
  limit <- function(shift, open) {
    limits <- c(cuts[twins$y + shift] - twins$x %*% estimates[seq_len(ncol(twins$x))])[twins$places]
    matrix(replace(limits, is.na(limits), open), ncol = 2)
  }
  rho <- (RESEMBLANCE[, letters, drop = FALSE] %*% estimates[ncol(twins$x) + seq_along(letters)])[twins$dz + 1]
  if (max(rho) > 1) return(Inf)
  probabilities <- apply(cbind(limit(0, -Inf), limit(1, Inf), rho), 1, function(pair) {
    mvtnorm::pmvnorm(pair[1:2], pair[3:4], corr = matrix(c(1, pair[5], pair[5], 1), 2))
  })
  -2 * sum(log(probabilities))
}

# That deviance at OpenMx's estimates. If the errors are in dispute, Newton steps on it follow, which are slow.
exact_liability <- function(model, twins, tight) {
  fit <- attr(tight, "fit")
  read <- attr(tight, "read")
  for (iteration in seq_len(8 * disagree(na.omit(tight$std_error$values), na.omit(model$errors), 5e-5))) {
    root <- with(eigen(fit$covariance, TRUE), vectors %*% diag(sqrt(abs(values)), length(values)))
    deviance_at <- function(move) exact_deviance(model, twins, read(fit$x + c(root %*% move)))
    derive <- function(kind) kind(deviance_at, 0 * fit$x, method.args = list(eps = 0.01, r = 2))
    inverse <- MASS::ginv(derive(numDeriv::hessian))
    step <- c(inverse %*% derive(numDeriv::grad))
    fit <- list(x = fit$x - c(root %*% step), covariance = 2 * root %*% inverse %*% t(root))
    if (max(abs(step)) < 1e-5) break
  }
  fit$deviance <- exact_deviance(model, twins, read(fit$x))
  lapply(quantities(model, twins, fit, read), c, fault = "openmx-ordinal-integral")
}

audit <- function(model) {
  twins <- read_twins(model)
  default <- observe({
    built <- twin_model(model, in_units(twins, FALSE))
    quantities(model, twins, run_by_default(built$model), built$read)
  })
  tight <- observe(fit_tightly(model, twins))
  exact <- if (length(twins$categories) && length(tight$value)) {
    observe(exact_liability(model, twins, tight$value))$value
  }
  answers("OpenMx", default, tight, causes = list(std_error = HESSIAN_NOISE), independent = exact)
}

benchmark <- function(model) {
  twins <- in_units(read_twins(model), FALSE)
  timed(function() run_by_default(twin_model(model, twins)$model), function(fit) -fit$deviance / 2)
}
