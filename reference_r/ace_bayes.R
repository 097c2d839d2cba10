# The Bayesian twin model in JAGS, with the priors of ace_bayes. The model's text holds generated names only.
#
# JAGS has no partly observed multivariate normal, so the latents' pair means and half differences each get a chain of
# regressions, whose priors amount to the inverse Wishart. An observed zero carries each regression's density.

source("twins.R", local = TRUE)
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

compile_model <- function(model, twins) {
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
  inits <- c(
    field("inits"),
    list(v = rep(0.3, length(letters)), b = numeric(ncol(twins$x)), .RNG.name = "base::Mersenne-Twister", .RNG.seed = 1)
  )
  data <- c(field("data"), list(resemblance = RESEMBLANCE[, letters, drop = FALSE]))
  jags.model(textConnection(c("model {", lines, "}")), data, inits, n.adapt = 500, quiet = TRUE)
}

# Standardised twins, with each categorical covariate's rows of the model matrix in the order of its levels.
prepare <- function(model) {
  twins <- in_units(read_twins(c(model, missing = "fiml")), TRUE)
  twins$modelled <- lapply(twins$modelled, function(own) {
    c(own, list(levels = if (length(own$examples)) twins$x[own$examples, own$columns, drop = FALSE]))
  })
  twins
}

draw <- function(model, twins, sampler, count) {
  draws <- jags.samples(sampler, c("b", "v"), count, progress.bar = "none")
  letters <- strsplit(model$components, "")[[1]]
  variances <- t(matrix(draws$v, length(letters))) * twins$unit^2
  beta <- t(matrix(apply(matrix(draws$b, ncol(twins$x)), 2, twins$beta), ncol(twins$x)))
  colnames(beta) <- colnames(twins$x)
  colnames(variances) <- letters
  cbind(beta, variances, do.call(rbind, apply(variances, 1, shares_of, simplify = FALSE)))
}

# Differences are measured in Monte Carlo errors, those of both samplers together.
posterior <- function(model) {
  twins <- prepare(model)
  sampler <- compile_model(model, twins)
  draws <- NULL
  repeat {
    draws <- rbind(draws, draw(model, twins, sampler, 2000))
    spread <- apply(draws, 2, sd)
    sizes <- ifelse(spread > 0, coda::effectiveSize(scale(draws, scale = spread + (spread == 0))), Inf)
    if (min(sizes) > 400) break
    if (nrow(draws) >= 2e5) stop("JAGS does not mix.")
  }
  errors <- spread * sqrt(1 / sizes + 1 / model$effective_size) + 1e-12
  c(sample_quantities(twins), list(estimate = quantity(colMeans(draws), errors), std_error = quantity(spread, errors)))
}

audit <- function(model) {
  found <- observe(posterior(model))
  answers("rjags", found, found)
}

# Seconds for each effective draw of A, once JAGS has compiled and adapted.
benchmark <- function(model) {
  twins <- prepare(model)
  sampler <- compile_model(model, twins)
  found <- observe(draw(model, twins, sampler, 3000)[, "A"])
  list(seconds = found$seconds / coda::effectiveSize(found$value), check = mean(found$value))
}
