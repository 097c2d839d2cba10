# From one row per twin to pairs, for ace.R and ace_bayes.R.

RESEMBLANCE <- rbind(MZ = c(A = 1, C = 1, D = 1, E = 0), DZ = c(0.5, 1, 0.25, 0))

# Each component's share. The heritability h2 is that of A, or under ADE that of A plus D, which then comes last.
shares_of <- function(variances) {
  shares <- setNames(variances / sum(variances), paste0(tolower(names(variances)), "2"))
  if ("d2" %in% names(shares)) {
    c(shares, h2 = shares[["a2"]] + shares[["d2"]])
  } else {
    setNames(shares, sub("a2", "h2", names(shares)))
  }
}

as_twin_call <- function(model) {
  model <- as_typed(model, missing = "fiml", pooled = FALSE, bounded = TRUE, codes = NULL, liability = NULL)
  replace(model, "components", c(model$given[["model"]], "ACE")[1])
}

# A zygosity's label, or its meaning under `codes`. A code may have been typed as 1, 1.0 or True.
decoded <- function(labels, codes) {
  number <- function(text) suppressWarnings(as.numeric(text))
  place <- match(labels, names(codes))
  place[is.na(place)] <- match(number(labels), number(names(codes)), incomparables = NA)[is.na(place)]
  place[is.na(place)] <- match(as.logical(labels), as.logical(names(codes)), incomparables = NA)[is.na(place)]
  ifelse(is.na(place), labels, vapply(codes, function(own) c(own, NA_character_)[1], "")[place])
}

read_twins <- function(model) {
  contrasts <- if (length(model$contrasts)) lapply(model$contrasts, as_contrast)
  model$contrasts <- NULL
  frame <- model_caller(model)(model.frame, list(na.action = na.pass))
  frame <- frame[!is.na(frame$`(pair)`) & !startsWith(rownames(frame), "NA"), , drop = FALSE]
  pair <- match(frame$`(pair)`, unique(frame$`(pair)`))
  second <- duplicated(pair)
  cotwin <- ifelse(second, match(pair, pair), length(pair) + 1 - match(pair, rev(pair)))
  meaning <- decoded(as.character(frame$`(zygosity)`), model[["codes"]])
  dz <- ifelse(is.na(meaning), NA, !grepl("mz|mono|ident", meaning, ignore.case = TRUE))
  dz <- unname(ifelse(is.na(dz), dz[cotwin], dz))

  layout <- terms(frame)
  covariates <- names(frame)[which(rowSums(as.matrix(attr(layout, "factors"))) > 0)]
  gap <- function(name) !complete.cases(frame[name])
  measured <- complete.cases(frame[c(1, attr(layout, "offset"))]) & !is.na(dz)
  complete <- complete.cases(frame[c(names(frame)[1], covariates)]) & measured
  kept <- list(fiml = measured, twinwise = complete, pairwise = complete & complete[cotwin] & cotwin != seq_along(pair))
  used <- kept[[model$missing]]
  shared <- list()
  for (name in Filter(function(name) any(gap(name) & used), covariates)) {
    cells <- as.matrix(frame[[name]])
    differs <- rowSums(cells != cells[cotwin, , drop = FALSE], na.rm = TRUE) > 0
    shared[[name]] <- sapply(0:1, function(kind) !any(differs[dz %in% if (model$pooled) 0:1 else kind]))
    borrows <- which(gap(name) & shared[[name]][dz + 1])
    frame[borrows, name] <- frame[cotwin[borrows], name]
  }
  shared <- shared[vapply(names(shared), function(name) any(gap(name) & used), NA)]
  if (length(shared)) {
    usable <- !Reduce(`|`, lapply(setdiff(covariates, names(shared)), gap), is.na(dz))
    used <- used | usable & !Reduce(`&`, lapply(names(shared), gap))
  }
  frame <- structure(droplevels(frame[used, , drop = FALSE]), terms = layout)
  x <- model.matrix(layout, frame, contrasts)
  y <- frame[[1]]
  liability <- c(model$liability, !is.numeric(y) || length(unique(na.omit(y))) == 2)[1]
  categories <- if (liability) levels(factor(y))
  offset <- if (is.null(model.offset(frame))) 0 else model.offset(frame)
  y <- if (liability) as.integer(factor(y)) else as.numeric(y) - offset
  modelled <- lapply(names(shared), function(name) {
    levels <- factor(frame[[name]])
    list(name = name,
         columns = which(attr(x, "assign") == which(attr(layout, "factors")[match(name, names(frame)), ] > 0)),
         shared = shared[[name]], # A categorical one has an example of each level.
         examples = if (!is.numeric(frame[[name]]) || nlevels(levels) == 2) match(levels(levels), levels))
  })
  pair <- match(pair[used], unique(pair[used]))
  places <- replace(matrix(NA_integer_, max(pair), 2), cbind(pair, 1 + second[used]), seq_along(pair))
  incomplete <- as.integer(unlist(lapply(modelled, `[[`, "columns")))
  list(y = y, x = x, categories = categories, modelled = modelled, incomplete = incomplete, places = places,
       conditioned = setdiff(seq_len(ncol(x)), incomplete), dz = dz[used][match(seq_len(max(pair)), pair)],
       rows = as.integer(rownames(frame)), kept = vapply(kept, sum, 0), frame = frame, offset = offset)
}

# Adds the function `beta` and the `unit` of the phenotype, which lead back from standard units, if those are wanted.
in_units <- function(twins, standard) {
  spread <- function(x) sqrt(mean((x - mean(x, na.rm = TRUE))^2, na.rm = TRUE))
  to_beta <- diag(ncol(twins$x))
  scaled <- standard && !length(twins$categories)
  centre <- if (scaled) mean(twins$y, na.rm = TRUE) else 0
  unit <- if (scaled) spread(twins$y) else 1
  if (standard) {
    measured <- twins$x[!is.na(twins$y), twins$conditioned, drop = FALSE]
    to_beta[twins$conditioned, twins$conditioned] <- to_unit(measured)
  }
  x <- twins$x
  x[, twins$conditioned] <- x[, twins$conditioned, drop = FALSE] %*% to_beta[twins$conditioned, twins$conditioned]
  for (i in if (standard) twins$incomplete) {
    to_beta[c(1, i), i] <- c(-mean(x[, i], na.rm = TRUE), 1) / spread(x[, i])
    x[, i] <- x[, i] * to_beta[i, i] + to_beta[1, i]
  }
  beta <- function(coefficients) unit * c(to_beta %*% coefficients) + c(centre, numeric(ncol(x) - 1))
  modifyList(twins, list(y = (twins$y - centre) / unit, x = x, unit = unit, beta = beta))
}

# One twin's columns, by pair. Those of an absent twin that are conditioned on are the co-twin's.
twin_columns <- function(twins, twin, columns, fill = FALSE) {
  own <- twins$places[, twin]
  twins$x[if (fill) ifelse(is.na(own), twins$places[, 3 - twin], own) else own, columns, drop = FALSE]
}

complete_pairs <- function(twins) {
  both <- rowSums(is.na(matrix(twins$y[twins$places], ncol = 2))) == 0
  c(MZ = sum(both & !twins$dz), DZ = sum(both & twins$dz))
}

sample_quantities <- function(twins) {
  list(
    nobs = quantity(sum(!is.na(twins$y))),
    rows = quantity(twins$rows),
    groups = quantity(c(MZ = sum(!twins$dz), DZ = sum(twins$dz))),
    twin_counts = quantity(c(complete = complete_pairs(twins), kept = twins$kept))
  )
}

# The fit that results are computed from. `...` has `all` the estimates, with their `errors`.
twin_estimates <- function(model, twins, coefficients, covariance, ...) {
  estimated(model, coefficients, covariance, link = if (length(twins$categories)) "probit" else "identity",
            formula = formula(terms(twins$frame)), rows = twins$rows, twins = twins, ...)
}

INEXACT <- "openmx-ordinal-integral"

# The quantities that `find` gives. Those of a liability model get their counterparts from the exact integral.
from_both <- function(fit, find) with_counterparts(find(fit), if (length(fit$exact)) find(fit$exact), INEXACT)

# Each variance and share of the full model, with its error. One that was left out is zero.
component_quantities <- function(fit, units) {
  others <- -seq_along(coef(fit))
  dominant <- "D" %in% names(fit$all[others])
  letters <- c("A", if (dominant) "D" else "C", "E")
  names <- c(letters, if (dominant) c("a2", "d2", "e2") else c("h2", "c2", "e2"))
  terms <- c(letters, paste("share of", letters))
  zero_if_absent <- function(values) ifelse(names %in% names(values), values[names], 0)
  units <- zero_if_absent(units[others])
  list(variance = quantity(zero_if_absent(fit$all[others]), units, terms),
       variance_error = quantity(fit$errors[others][names], units, terms))
}

genetic_share <- function(model, kind) if (kind == "narrow" && model$components == "ADE") "a2" else "h2"

chosen_parameters <- function(parm, fixed, others) {
  if (is.null(parm)) return(c(others, fixed))
  if (identical(parm, "beta_")) fixed else if (identical(parm, "theta_")) others else unlist(parm)
}

wald_limits <- function(estimates, errors, chosen, level) {
  estimates[chosen] + outer(errors[chosen], qnorm((1 + level) / 2) * c(-1, 1))
}
