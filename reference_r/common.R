# What every model's script shares: reading the request, and shaping the answers.

library(splines)
options(warn = 1)
# The order of text decides each factor's baseline, so fix it to what an English desktop gives.
invisible(suppressWarnings(Sys.setlocale("LC_COLLATE", "en_US.UTF-8")))
if (capabilities("ICU")) icuSetCollate(locale = "en_US")
Sys.setenv(TZ = "UTC") # For times that name no zone.

scripts <- new.env()

use_default_contrasts <- function(model) {
  chosen <- if (length(model[["default_contrasts"]])) model$default_contrasts else c("contr.treatment", "contr.poly")
  options(contrasts = setNames(chosen, c("unordered", "ordered")))
}

# As in model.frame, and unlike base R's droplevels, a factor that loses no level keeps its contrasts.
droplevels <- function(x, ...) {
  if (is.data.frame(x)) {
    return(replace(x, seq_along(x), lapply(x, function(own) if (is.factor(own)) droplevels(own) else own)))
  }
  if (is.factor(x) && all(tabulate(x, nlevels(x)) > 0)) x else base::droplevels(x, ...)
}

# The driver's only entry point. Each script is loaded once, into its own environment.
serve <- function(script, name, arguments) {
  tryCatch({
    if (is.null(scripts[[script]])) {
      if (is.null(getwd())) setwd(tempdir()) # The folder in which R started has been deleted.
      loaded <- new.env(parent = globalenv())
      suppressPackageStartupMessages(source(script, local = loaded, chdir = TRUE, encoding = "UTF-8"))
      scripts[[script]] <- loaded
    }
    use_default_contrasts(if (is.list(arguments[["model"]])) arguments[["model"]])
    list(value = do.call(get(name, scripts[[script]]), as.list(arguments)))
  }, error = function(e) list(error = conditionMessage(e)))
}

versions <- function(packages) {
  c(list(R = as.character(getRversion())),
    sapply(packages, function(name) packageDescription(name)$Version, simplify = FALSE))
}

audit_versions <- function() versions(c("lme4", "lmerTest", "Matrix", "OpenMx", "WeMix"))

as_column <- function(column) {
  values <- replace(column$values, is.nan(column$values), NA)
  levels <- as.character(column$levels)
  if (length(column$digits)) return(structure(as_column(column$digits), class = c("long_integer", "factor")))
  x <- switch(column$kind,
    double = if (length(column$unit)) .difftime(values, column$unit) else values,
    integer = if (all(abs(values) <= .Machine$integer.max, na.rm = TRUE)) as.integer(values) else values,
    logical = as.logical(values),
    date = .Date(values),
    `date-time` = .POSIXct(values, column$zone),
    text = levels[values],
    factor(values, seq_along(levels), levels, ordered = column$kind == "ordered"))
  if (length(column$contrasts)) attr(x, "contrasts") <- as_contrast(column$contrasts)
  x
}

# R has no type for identifiers past 15 digits, so they are a factor of their digits, which compares as numbers do.
Ops.long_integer <- function(e1, e2) {
  written <- lapply(list(e1, e2), function(x) if (is.factor(x)) as.character(x) else x)
  sides <- lapply(written, as.numeric)
  if (!.Generic %in% c("==", "!=", "<", "<=", ">", ">=")) return(get(.Generic)(sides[[1]], sides[[2]]))
  rounded <- vapply(written, function(x) is.numeric(x) && any(abs(x) >= 2^53, na.rm = TRUE), NA)
  if (any(rounded)) stop("R rounds a number as long as these identifiers. Write it in quotes.")
  # Doubles settle all but the last few digits.
  last <- Map(function(x, number) {
    ifelse(abs(number) < 2^53, 0, sign(number) * as.numeric(substring(x, nchar(x) - 7)))
  }, written, sides)
  tie <- (last[[1]] - last[[2]] + 5e7) %% 1e8 - 5e7
  get(.Generic)(ifelse(sides[[1]] == sides[[2]], tie, sides[[1]] - sides[[2]]), 0)
}

as_frame <- function(columns) list2DF(lapply(columns, as_column))

# The brackets let a formula run over several lines.
as_language <- function(text) str2lang(paste0("(", text, ")"))[[2]]

as_contrast <- function(contrast) {
  if (is.character(contrast)) return(contrast)
  `colnames<-`(contrast$matrix, contrast$names)
}

# Returns function(fitter, more), which calls `fitter` on the raw data as the user would, with `more` arguments.
model_caller <- function(model, adapt = identity) {
  scope <- list2env(lapply(model$vectors, as_column), parent = globalenv())
  scope$.data <- as_frame(model$columns)
  options <- lapply(model$row_options, as_language)
  formula <- eval(as_language(model$formula), scope)
  keep <- function(condition) {
    options$subset <<- if (is.null(options$subset)) condition else call("&", options$subset, condition)
  }
  if (model$zero_weights) { # R's packages keep such rows, and some then report an infinite likelihood.
    if (!is.null(options$weights)) keep(bquote(.(options$weights) > 0))
    if (NCOL(eval(formula[[2]], scope$.data, scope)) == 2) keep(bquote(rowSums(.(formula[[2]])) > 0))
  }
  if (!is.null(options$cluster)) keep(bquote(!is.na(.(options$cluster))))
  scope$cluster_values <- local({
    cluster <- options$cluster
    function(...) eval(cluster, scope$.data, scope)
  })
  options$cluster <- NULL
  if (length(model$contrasts)) options$contrasts <- lapply(model$contrasts, as_contrast)
  if ("." %in% all.vars(formula)) { # Left to itself, lme4 takes the weights for one of the columns.
    formula <- stats::formula(terms(formula, data = scope$.data, keep.order = TRUE))
  }
  options <- c(list(formula = adapt(formula), data = quote(.data)), options)
  function(fitter, more) eval(as.call(c(substitute(fitter), modifyList(options, as.list(more)))), scope)
}

# The upper triangular map from the coefficients of orthonormal columns to those of `x`.
to_unit <- function(x) if (ncol(x)) backsolve(qr.R(qr(x, tol = 0)), diag(ncol(x))) * sqrt(nrow(x)) else diag(0)

# Runs `code`, and returns its value (NULL after an error) with its time and all that R said.
observe <- function(code) {
  said <- character()
  hear <- function(condition) said <<- c(said, trimws(conditionMessage(condition)))
  started <- Sys.time()
  value <- withCallingHandlers(
    tryCatch(code, error = function(e) { hear(e); NULL }),
    warning = function(w) { hear(w); invokeRestart("muffleWarning") },
    message = function(m) { hear(m); invokeRestart("muffleMessage") })
  list(value = value, said = unique(said), seconds = as.numeric(Sys.time() - started, units = "secs"))
}

# Numbers to compare. Differences are measured in units of `scale`; without `terms` they go by position.
quantity <- function(values, scale = 1, terms = names(values)) {
  list(terms = terms, values = as.numeric(values), scale = as.numeric(scale))
}

# Marks the elements that these data give no value, so that whatever either side reports is arbitrary.
without <- function(quantity, which, reason) {
  if (length(quantity$values) && any(which, na.rm = TRUE)) {
    quantity$absent <- list(positions = which(which), reason = reason)
  }
  quantity
}

# Does so for all that is said of some coefficients, chosen by a logical vector over those of `estimate`.
without_terms <- function(found, chosen, reason, names = c("estimate", "std_error", "naive_error", "p_value")) {
  terms <- found$estimate$terms[chosen]
  for (name in intersect(names, names(found))) {
    found[[name]] <- without(found[[name]], found[[name]]$terms %in% terms, reason)
  }
  if ("std_error" %in% names && length(found$correlation)) {
    chosen_pairs <- outer(chosen, chosen, `|`)[lower.tri(diag(length(chosen)))]
    found$correlation <- without(found$correlation, chosen_pairs, reason)
  }
  found
}

# A log-likelihood's last digits are rounding, so a very large one gets a larger unit.
likelihood_quantities <- function(loglik, count, rows) {
  unit <- max(1, abs(loglik) / 1e5)
  list(loglik = quantity(loglik, unit), aic = quantity(2 * count - 2 * loglik, 2 * unit),
       bic = quantity(log(rows) * count - 2 * loglik, 2 * unit))
}

coefficient_quantities <- function(estimates, covariance) {
  errors <- sqrt(diag(covariance))
  pairs <- which(lower.tri(covariance), arr.ind = TRUE)
  terms <- as.character(names(estimates))
  list(
    estimate = quantity(estimates, errors, terms),
    std_error = quantity(errors, errors, terms),
    correlation = quantity((covariance / tcrossprod(errors))[pairs],
                           terms = paste(terms[pairs[, 2]], terms[pairs[, 1]], sep = ", ")))
}

# An error in a statistic moves log p in proportion to log p itself.
p_quantity <- function(p, terms = names(p)) quantity(p, pmax(p * pmax(1, -log(p)), 1e-290, na.rm = TRUE), terms)

row_quantities <- function(fit) {
  list(nobs = quantity(nobs(fit)), rows = quantity(as.integer(rownames(model.frame(fit)))))
}

# Independent calculations are slow, so they run only for numbers that are in dispute.
disagree <- function(values, claimed, within = 1e-5) {
  length(values) != length(claimed) || !isTRUE(all(abs(values / claimed - 1) < within))
}

answers <- function(packages, default, tight, ...) {
  if (is.null(tight$value)) stop(paste(c("R could not fit the model:", tight$said), collapse = " "))
  list(versions = versions(packages), default = default, tight = tight, ...)
}

load_dataset <- function(package, name) {
  found <- new.env()
  data(list = sub("/.*", "", name), package = package, envir = found) # As "file/name" where a file holds several.
  lapply(as.data.frame(found[[basename(name)]]), function(x) list(
    kind = if (is.ordered(x)) "ordered" else if (is.factor(x)) "factor" else typeof(x),
    values = if (is.character(x)) x else as.numeric(x),
    levels = levels(x)))
}

# The median time of `run` over two seconds or one call, a number that checks its result, and R's peak memory.
timed <- function(run, check) {
  times <- numeric()
  while (sum(times[-1]) < 2 && sum(times) < 10) times <- c(times, (last <- observe(run()))$seconds)
  status <- if (file.exists("/proc/self/status")) readLines("/proc/self/status") else "VmHWM: 0"
  list(seconds = median(if (length(times) > 1) times[-1] else times), check = as.numeric(check(last$value)),
       megabytes = as.numeric(gsub("[^0-9]", "", grep("VmHWM", status, value = TRUE))) / 1024)
}
