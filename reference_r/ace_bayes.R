# The Bayesian twin model in JAGS, with the priors of ace_bayes. The model's text holds generated names only.
#
# JAGS has no partly observed multivariate normal, so the latents' pair means and half differences each get a chain of
# regressions, whose priors amount to the inverse Wishart. An observed zero carries each regression's density.

source("twins.R", local = TRUE)
source("twin_rows.R", local = TRUE)
library(rjags)

# The lines, data and starting values for the pairs `chosen`, which share one distribution of latents.
block_model <- function(twins, letters, chosen, zygosity, b) {
  node <- function(...) paste0(paste(..., b, sep = "_"), "[i]")
  data <- inits <- list()
  set <- function(text, value, into = "data") {
    name <- sub("[i]", "", text, fixed = TRUE)
    assign(into, `[[<-`(get(into), name, value), inherits = TRUE)
  }
  given <- lapply(1:2, function(j) twin_columns(twins, j, twins$conditioned, fill = TRUE)[chosen, , drop = FALSE])
  given <- c(given, list((given[[1]] + given[[2]]) / 2, (given[[1]] - given[[2]]) / 2))
  regressed <- function(part, coefficients) {
    set(node("given", part), given[[part]])
    sprintf("inprod(given_%d_%d[i, ], %s)", part, b, coefficients)
  }
  means <- vapply(1:2, regressed, "", "conditioned")
  inside <- outside <- character()
  latents <- list(mean = character(), difference = character())

  for (own in twins$modelled) {
    shared <- own$shared[zygosity]
    for (j in 1:2) {
      values <- twin_columns(twins, j, own$columns)[chosen, , drop = FALSE]
      if (shared) values <- pmax(values, twin_columns(twins, 3 - j, own$columns)[chosen, , drop = FALSE], na.rm = TRUE)
      z <- node("z", own$columns, if (shared) 1 else j)
      level <- node("level", own$columns[1], if (shared) 1 else j)
      effect <- if (is.null(own$levels)) {
        sprintf("b[%d] * %s", own$columns, z)
      } else {
        sprintf("effect_%d[%s]", own$columns[1], level)
      }
      means[j] <- paste(means[j], "+", effect)
      if (shared && j == 2) next
      inside <- c(inside, paste(z, "~ dnorm(0, 1e-4)"))
      if (is.null(own$levels)) {
        set(z, c(values))
        next
      }
      observed <- apply(values, 1, function(row) c(which.min(colSums(abs(t(own$levels) - row))), 0)[1])
      for (l in seq_along(z)) set(z[l], ifelse(observed == l + 1, 0.5, -0.5), "inits")
      set(seen <- node("seen", own$columns[1], j), observed)
      set(one <- node("one", own$columns[1], j), 1 + 0 * observed)
      largest <- sprintf("equals(%s, max(0, %s))", z, paste(z, collapse = ", "))
      inside <- c(inside, sprintf("%s <- 1 + %s", level, paste(seq_along(z), "*", largest, collapse = " + ")),
                  sprintf("%s ~ dbern(max(equals(%s, 0), equals(%s, %s)))", one, seen, seen, level))
    }
    for (column in own$columns) {
      z <- node("z", column, if (shared) c(1, 1) else 1:2)
      g <- sprintf("g_%d_%d", column, b)
      outside <- c(outside, sprintf("for (k in 1:%d) { %s[k] ~ dnorm(0, 0.1) }", length(twins$conditioned), g))
      latents$mean <- c(latents$mean, sprintf("(%s + %s) / 2 - %s", z[1], z[2], regressed(3, g)))
      if (!shared) {
        latents$difference <- c(latents$difference, sprintf("(%s - %s) / 2 - %s", z[1], z[2], regressed(4, g)))
      }
    }
  }
  for (part in names(latents)) for (l in seq_along(latents[[part]])) {
    precision <- paste("precision", part, l, b, sep = "_")
    slopes <- paste("slope", part, l, seq_len(l - 1), b, sep = "_", recycle0 = TRUE)
    earlier <- paste(" -", slopes, "*", node(part, seq_len(l - 1)), collapse = "", recycle0 = TRUE)
    set(node("zero", part, l), numeric(sum(chosen)))
    set(precision, 1, "inits")
    outside <- c(
      outside,
      sprintf("%s ~ dgamma(%g, 0.5)", precision, (l + 1) / 2),
      sprintf("%s ~ dnorm(0, %s)", slopes, precision)
    )
    inside <- c(inside, paste(node(part, l), "<-", latents[[part]][l]),
                sprintf("%s ~ dnorm(%s%s, %s)", node("zero", part, l), node(part, l), earlier, precision))
  }
  for (j in 1:2) set(node("y", j), twins$y[twins$places[chosen, j]])
  set(kind <- node("kind"), twins$dz[chosen] + 1)
  first_twin <- sprintf("%s ~ dnorm(%s, 1 / total)", node("y", 1), node("m", 1))
  second_twin <- sprintf(
    "%s ~ dnorm(%s + rho[%s] * (%s - %s), given_precision[%s])",
    node("y", 2), node("m", 2), kind, node("y", 1), node("m", 1), kind
  )
  inside <- c(inside, paste(node("m", 1:2), "<-", means), first_twin, second_twin)
  list(lines = c(outside, sprintf("for (i in 1:%d) {", sum(chosen)), inside, "}"), data = data, inits = inits)
}

compile_model <- function(model, twins, chains) {
  letters <- strsplit(model$components, "")[[1]]
  categorical <- Filter(function(own) length(own$levels), twins$modelled)
  blocks <- if (model$pooled) list(twins$dz | TRUE) else list(!twins$dz, twins$dz)
  blocks <- lapply(which(vapply(blocks, any, NA)), function(b) block_model(twins, letters, blocks[[b]], b, b))
  field <- function(name) do.call(c, lapply(blocks, `[[`, name))
  lines <- c(sprintf("for (k in 1:%d) { b[k] ~ dnorm(0, 0.01) }", ncol(twins$x)),
    sprintf("conditioned[%d] <- b[%d]", seq_along(twins$conditioned), twins$conditioned),
    sprintf("for (k in 1:%d) { v[k] ~ dunif(0, 5) }", length(letters)), "total <- sum(v)",
    paste(
      "for (k in 1:2) { rho[k] <- inprod(resemblance[k, ], v) / total;",
      "given_precision[k] <- 1 / (total * (1 - rho[k]^2)) }"
    ),
    unlist(lapply(categorical, function(own) {
      sprintf("effect_%d[%d] <- %s", own$columns[1], seq_len(nrow(own$levels)),
              apply(own$levels, 1, function(row) paste(sprintf("%.17g * b[%d]", row, own$columns), collapse = " + ")))
    })), field("lines"))
  inits <- lapply(seq_len(chains), function(chain) {
    c(field("inits"), list(v = rep(0.3 * chain^2, length(letters)), b = numeric(ncol(twins$x)),
                           .RNG.name = "base::Mersenne-Twister", .RNG.seed = chain))
  })
  data <- c(field("data"), list(resemblance = RESEMBLANCE[, letters, drop = FALSE]))
  jags.model(textConnection(c("model {", lines, "}")), data, inits, chains, n.adapt = 500, quiet = TRUE)
}

# Standardised twins, with each categorical covariate's rows of the model matrix in the order of its levels.
prepare <- function(model) {
  twins <- in_units(read_twins(model), TRUE)
  twins$modelled <- lapply(twins$modelled, function(own) {
    c(own, list(levels = if (length(own$examples)) twins$x[own$examples, own$columns, drop = FALSE]))
  })
  twins
}

# One draw's variances of the `count` latents' pair means or half differences, from their chain of regressions.
latent_variances <- function(draw, part, count, b) {
  weights <- diag(count)
  pairs <- which(lower.tri(weights), arr.ind = TRUE)
  weights[pairs] <- -draw[paste("slope", part, pairs[, 1], pairs[, 2], b, sep = "_", recycle0 = TRUE)]
  if (count) c(solve(weights)^2 %*% (1 / draw[paste("precision", part, seq_len(count), b, sep = "_")]))
}

# The correlation between co-twins in each incomplete covariate that has a single latent.
latent_correlations <- function(model, twins, draws) {
  columns <- lapply(twins$modelled, `[[`, "columns")
  single <- rep(lengths(columns) == 1, lengths(columns))
  if (!any(single)) return(NULL)
  do.call(cbind, lapply(if (model$pooled) 1 else sort(unique(twins$dz + 1)), function(b) {
    differs <- !rep(vapply(twins$modelled, function(own) own$shared[b], NA), lengths(columns))
    found <- matrix(apply(draws, 1, function(draw) {
      between <- latent_variances(draw, "mean", length(differs), b)
      within <- 0 * between
      if (any(differs)) within[differs] <- latent_variances(draw, "difference", sum(differs), b)
      (between - within) / (between + within)
    }), ncol = length(differs), byrow = TRUE)
    group <- if (model$pooled) "twins" else c("MZ", "DZ")[b]
    colnames(found) <- paste0(group, ": cor__", colnames(twins$x)[unlist(columns)])
    found[, single, drop = FALSE]
  }))
}

# A matrix for each chain, in the data's units.
draw <- function(model, twins, sampler, count) {
  letters <- strsplit(model$components, "")[[1]]
  monitored <- c("b", "v", grep("^(precision|slope)_", variable.names(sampler), value = TRUE))
  lapply(coda.samples(sampler, monitored, count, progress.bar = "none"), function(chain) {
    own <- function(name) unclass(chain)[, sub("\\[.*", "", colnames(chain)) == name, drop = FALSE]
    variances <- `colnames<-`(own("v") * twins$unit^2, letters)
    beta <- `colnames<-`(t(matrix(apply(own("b"), 1, twins$beta), ncol(twins$x))), colnames(twins$x))
    shares <- do.call(rbind, apply(variances, 1, shares_of, simplify = FALSE))
    cbind(beta, variances, shares, latent_correlations(model, twins, unclass(chain)))
  })
}

ENOUGH <- 400 # Effective draws. Fewer on either side make the audit inconclusive, and never widen its tolerance.
LARGEST_R_HAT <- 1.02
MOST_DRAWS <- 1e5 # Of each chain.

diagnosed <- function(chains) {
  spread <- apply(do.call(rbind, chains), 2, sd)
  varies <- spread > 1e-12 * abs(colMeans(chains[[1]]))
  scaled <- coda::mcmc.list(lapply(chains, function(own) coda::mcmc(scale(own, FALSE, spread)[, varies, drop = FALSE])))
  r_hats <- coda::gelman.diag(scaled, autoburnin = FALSE, multivariate = FALSE)$psrf[, 1]
  sizes <- replace(spread + Inf, varies, coda::effectiveSize(scaled))
  list(sizes = sizes, mixed = replace(!varies, varies, r_hats < LARGEST_R_HAT) & sizes > ENOUGH)
}

# Draws until the phenotype's parameters have mixed. The covariates' own correlations may lag, and get twice as long.
posterior <- function(model) {
  twins <- prepare(model)
  sampler <- compile_model(model, twins, 2)
  chains <- list(NULL, NULL)
  limit <- MOST_DRAWS
  repeat {
    chains <- Map(rbind, chains, draw(model, twins, sampler, max(1000, NROW(chains[[1]]) %/% 4)))
    state <- diagnosed(chains)
    main <- !grepl(": cor__", names(state$sizes), fixed = TRUE)
    if (all(state$mixed[main])) limit <- min(limit, 2 * nrow(chains[[1]]))
    due <- if (all(state$mixed[main])) limit else MOST_DRAWS
    if (all(state$mixed) || nrow(chains[[1]]) >= due) break
  }
  draws <- do.call(rbind, chains)
  fixed <- draws[, seq_len(ncol(twins$x)), drop = FALSE]
  claimed <- unlist(model$effective_sizes)[colnames(draws)]
  sizes <- cbind(jags = pmax(state$sizes, ENOUGH), pyport = pmax(claimed, ENOUGH, na.rm = TRUE))
  twin_estimates(model, read_twins(model), colMeans(fixed), cov(fixed), all = colMeans(draws),
                 errors = apply(draws, 2, sd), draws = draws, mixed = state$mixed, main = main, sizes = sizes,
                 precision = sqrt(max(rowSums(1 / sizes)[seq_len(ncol(fixed))])))
}

fits <- function(model) {
  tight <- observe(posterior(as_twin_call(model)))
  unmixed <- if (length(tight$value)) with(tight$value, names(all)[main & !mixed])
  doubts <- if (length(unmixed)) paste0("JAGS's chains did not mix for ", toString(unmixed), ".")
  answers("rjags", NULL, tight, reference = OWN_CODE, doubts = doubts)
}

# Differences are measured in Monte Carlo errors, those of both samplers together.
monte_carlo_errors <- function(fit) fit$errors * sqrt(rowSums(1 / fit$sizes)) + 1e-12

sampled <- function(fit, values, units, chosen) {
  found <- quantity(values[chosen], units[chosen], chosen)
  without(found, !fit$mixed[chosen], "JAGS's chains did not mix for this parameter")
}

moment_quantities <- function(fit, chosen) {
  units <- monte_carlo_errors(fit)
  list(posterior_mean = sampled(fit, fit$all, units, chosen), posterior_sd = sampled(fit, fit$errors, units, chosen))
}

# The units are those for a normal posterior as wide. An HPD interval's width is known to the square root of the
# number of draws, but its position only to the cube root.
hpd_quantities <- function(fit, chosen, level) {
  limits <- coda::HPDinterval(coda::mcmc(fit$draws), level)
  width <- limits[, 2] - limits[, 1]
  z <- qnorm((1 + level) / 2)
  spread <- pmax(fit$errors, width / (2 * z)) + 1e-12
  in_width <- spread * sqrt(level * (1 - level) * rowSums(1 / fit$sizes)) / dnorm(z) + 1e-12
  in_position <- 0.6 * spread * sqrt(rowSums((z^2 * dnorm(z) * fit$sizes)^(-2 / 3)))
  units <- sqrt(in_position^2 + in_width^2 / 4)
  list(posterior_lower = sampled(fit, limits[, 1], units, chosen),
       posterior_upper = sampled(fit, limits[, 2], units, chosen),
       posterior_width = sampled(fit, width, in_width, chosen))
}

result_posterior <- function(fit, model, level = 0.95) {
  c(moment_quantities(fit, names(fit$all)), hpd_quantities(fit, names(fit$all), level))
}

result_tidy <- function(fit, model, ...) moment_quantities(fit, names(fit$all))

result_confint <- function(fit, model, parm = NULL, level = 0.95, ...) {
  fixed <- names(coef(fit))
  hpd_quantities(fit, chosen_parameters(parm, fixed, setdiff(names(fit$all), fixed)), level)
}

result_heritability <- function(fit, model, level = 0.95, kind = "broad") {
  share <- genetic_share(as_twin_call(model), kind)
  c(moment_quantities(fit, share), hpd_quantities(fit, share, level))
}

result_components <- function(fit, model) {
  setNames(component_quantities(fit, monte_carlo_errors(fit)), c("posterior_mean", "posterior_sd"))
}

quantities <- function(fit) {
  main <- moment_quantities(fit, names(fit$all)[fit$main])
  correlation <- coefficient_quantities(coef(fit), vcov(fit))$correlation
  correlation$scale <- fit$precision
  c(sample_quantities(fit$twins), result_posterior(fit),
    list(estimate = main$posterior_mean, std_error = main$posterior_sd, correlation = correlation,
         fitted = fitted_quantity(fit)))
}

audit <- function(model, fitted = fits(model)) replace(fitted, "tight", list(then(fitted$tight, quantities)))

# Seconds for each effective draw of A, once JAGS has compiled and adapted.
benchmark <- function(model) {
  model <- as_twin_call(model)
  twins <- prepare(model)
  sampler <- compile_model(model, twins, 1)
  found <- observe(draw(model, twins, sampler, 3000)[[1]][, "A"])
  list(seconds = found$seconds / coda::effectiveSize(found$value), check = mean(found$value))
}
