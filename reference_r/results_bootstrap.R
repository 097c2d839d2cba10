# Intervals by boot::boot.ci, from replicates that pyport drew.

source("wald.R", local = TRUE)

boot_limits <- function(estimate, draws, jackknife, level, method) {
  draws <- draws[!is.na(draws)]
  if (length(draws) < 2) return(c(NA, NA))
  type <- switch(method, percentile = "perc", normal = "norm", method)
  if (sd(draws) == 0) { # boot.ci refuses these.
    return(rep(switch(type, perc = draws[1], bca = NA, 2 * estimate - draws[1]), 2))
  }
  jackknife <- jackknife[is.finite(jackknife)]
  if (type == "bca" && mean(draws < estimate) %in% 0:1) return(c(NA, NA))
  # In units of their spread, since boot.ci takes replicates within 1e-8 of each other for constant.
  shell <- boot::boot(1:2, function(data, rows) 0, length(draws))
  found <- boot::boot.ci(shell, level, type, t0 = 0, t = (draws - estimate) / sd(draws),
                         L = if (type == "bca") mean(jackknife) - jackknife)
  estimate + sd(draws) * tail(c(found[[4]]), 2)
}

result_bootstrap <- function(fit, model, terms, replicates, estimates, jackknife = list(NULL), level = 0.95,
                             method = "percentile") {
  limits <- mapply(boot_limits, estimates, replicates, jackknife, level, method)
  table <- data.frame(estimate = unlist(estimates), bias = colMeans(replicates, na.rm = TRUE) - unlist(estimates),
                      std_error = sapply(replicates, sd, na.rm = TRUE), lower = limits[1, ], upper = limits[2, ])
  found <- column_quantities(table, terms)
  unit <- pmax(table$std_error, 1e-6 * abs(table$estimate)) # A constant's spread is only rounding.
  from("boot", lapply(found, replace, "scale", list(unit)))
}
