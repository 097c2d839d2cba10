# Marginal means and their contrasts, from emmeans.

source("results.R", local = TRUE)
tests <- new.env()
source("denominator_df.R", local = tests)

MOST_KENWARD_ROGER_ROWS <- 6000 # pbkrtest inverts a matrix of rows by rows.

lmer_method <- function(fit, ddf) {
  c(tolower(ddf), if (lme4::isREML(fit)) "kenward-roger" else "satterthwaite")[1]
}

# For a fit that R has no object for. Its aliased columns have no coefficient.
estimated_grid <- function(fit, model, estimates, options) {
  formula <- fixed_formula(fit, model)
  x <- coded(formula, model)$x
  data <- droplevels(raw_data(model)[used_rows(model), all.vars(formula), drop = FALSE])
  for (name in Filter(function(name) anyNA(data[[name]]), all.vars(formula[[3]]))) {
    # A twin model keeps rows with gaps, which emmeans would drop. These stand-ins keep each covariate's observed mean.
    known <- na.omit(data[[name]])
    data[[name]][is.na(data[[name]])] <- if (is.numeric(known) && length(unique(known)) > 2) mean(known) else known[1]
  }
  grid <- do.call(emmeans::qdrg, c(options, list(
    formula = formula, data = data, coef = setNames(estimates$beta[colnames(x)], colnames(x)),
    vcov = estimates$covariance, df = fit$df, link = if (fit$link != "identity") fit$link,
    contrasts = attr(x, "contrasts"))))
  offset <- mean(row_option(model, "offset", 0))
  if (offset != 0) grid@grid$.offset. <- offset + if (is.null(grid@grid$.offset.)) 0 else grid@grid$.offset.
  grid
}

with_df <- function(grid, df) {
  grid@dffun <- function(k, dfargs) dfargs$df
  grid@dfargs <- list(df = df)
  grid
}

# `limit` is the number of rows past which emmeans turns to z tests.
reference_grid <- function(fit, model, ddf, options, limit = 3000, estimates = estimates_of(fit, model)) {
  if (inherits(fit, "lmerMod")) {
    method <- lmer_method(fit, ddf)
    if (method == "satterthwaite" && nobs(fit) <= limit) fit <- model$functions$with_tests(fit)
    limits <- list(lmer.df = method, pbkrtest.limit = limit, lmerTest.limit = limit)
    return(do.call(emmeans::ref_grid, c(list(fit), options, limits)))
  }
  if (inherits(fit, "estimated")) {
    grid <- estimated_grid(fit, model, estimates, options)
  } else {
    grid <- do.call(emmeans::ref_grid, c(list(fit), options))
    grid@bhat[!is.na(grid@bhat)] <- estimates$beta
    grid@V <- as.matrix(estimates$covariance)
  }
  left <- length(used_rows(model)) - length(estimates$beta)
  if (is.null(ddf)) return(if (model$script == "geeglm.R") with_df(grid, left) else grid)
  residual <- if (model$script %in% c("glm.R", "geeglm.R")) left else fit$df
  with_df(grid, switch(tolower(ddf), asymptotic = Inf, residual = residual, design = fit$design_df))
}

# Tukey's method, with each family as large as the means that it compares.
tukey_by_family <- function(grid, options) {
  table <- do.call(summary, c(list(grid, infer = TRUE), modifyList(options, list(adjust = "none"))))
  family <- if (length(grid@misc$by.vars)) interaction(table[grid@misc$by.vars]) else rep(1, nrow(table))
  means <- (1 + sqrt(1 + 8 * ave(1 * !is.na(table$SE), family, FUN = sum))) / 2
  level <- c(options$level, grid@misc$level)[1]
  margin <- qtukey(level, pmax(means, 2), table$df) / sqrt(2)
  for (row in which(means > 2 & !is.na(table$SE))) {
    own <- modifyList(options, list(adjust = "none", level = 2 * pt(margin[row], table$df[row]) - 1))
    limits <- attr(table, "clNames")
    table[row, limits] <- as.data.frame(do.call(summary, c(list(grid, infer = TRUE), own)))[row, limits]
    range <- sqrt(2) * abs(table[[ncol(table) - 1]][row])
    table$p.value[row] <- ptukey(range, means[row], table$df[row], lower.tail = FALSE)
  }
  table
}

# Averages the grid with equal weight on each nested factor's levels in its nest, whether or not they occur together.
averaged_in_nests <- function(means, grid, model) {
  nesting <- grid@model.info$nesting
  cell <- function(table, names) do.call(paste, c(list(character(nrow(table))), unname(table[names]), sep = "\r"))
  data <- raw_data(model)[used_rows(model), , drop = FALSE]
  shown <- intersect(names(means@levels), names(grid@levels))
  if (length(setdiff(names(nesting), shown)) < 2) return(means)
  weights <- rep(1, nrow(grid@grid))
  for (name in names(nesting)) {
    own <- cell(grid@grid, c(name, nesting[[name]]))
    occurs <- own %in% cell(data, c(name, nesting[[name]]))
    count <- ave(1 * (occurs & !duplicated(own)), cell(grid@grid, nesting[[name]]), FUN = sum)
    weights <- weights * occurs / if (name %in% shown) 1 else pmax(count, 1)
  }
  shares <- outer(cell(means@grid, shown), cell(grid@grid, shown), `==`) * rep(weights, each = nrow(means@grid))
  exists <- rowSums(shares) > 0
  means@linfct[exists, ] <- proportions(shares[exists, , drop = FALSE], 1) %*% grid@linfct
  means
}

# Follows the chain of calls to a table. `avoided` names the faults to go round.
followed <- function(grid, model, asked, avoided = NULL) {
  means <- do.call(emmeans::emmeans, c(list(grid, asked$specs), if (length(asked$by)) list(by = asked$by)))
  if ("emmeans-nesting" %in% avoided) means <- averaged_in_nests(means, grid, model)
  options <- list(level = asked$level, type = asked$type)
  for (step in asked$steps) {
    given <- as.list(step$given)
    if (step$action == "tidy") options <- modifyList(options, given)
    if (!step$action %in% c("pairs", "contrast")) next
    if ("emmeans-defaults" %in% avoided && approximates(step)) given$adjust <- "holm"
    if ("emmeans-two-scales" %in% avoided) means@misc[c("tran", "tran2")] <- NULL
    if (step$action == "contrast" && is.null(given$method)) given$method <- "pairwise"
    compare <- if (step$action == "pairs") pairs else emmeans::contrast
    means <- do.call(compare, c(list(update(means, type = asked$type)), given))
  }
  is_tukey <- identical(c(options$adjust, means@misc$adjust)[1], "tukey")
  if ("emmeans-nesting" %in% avoided && is_tukey) return(tukey_by_family(means, options))
  do.call(summary, c(list(means, infer = TRUE), options))
}

approximates <- function(step) {
  method <- step$given$method
  is.character(method) && method %in% c("trt.vs.ctrl", "consec") && is.null(step$given$adjust)
}

table_quantities <- function(table) {
  first <- match(attr(table, "estName"), names(table))
  labels <- as.data.frame(table)[sort(names(table)[seq_len(first - 1)], method = "radix")]
  written <- lapply(labels, function(x) if (is.numeric(x)) sprintf("%.7g", x) else as.character(x))
  terms <- do.call(paste, c(unname(written), sep = ", "))
  limits <- as.data.frame(table)[attr(table, "clNames")]
  estimate <- table[[first]]
  statistic <- table[[ncol(table) - 1]]
  p <- p_quantity(table$p.value, terms)
  if (any(grepl("tukey", attr(table, "mesg")))) p$scale <- pmax(p$scale, 1e-5) # ptukey has eight decimals.
  # On the response's scale a limit moves more than the estimate does.
  limit <- function(values) quantity(values, pmax(table$SE, abs(values - estimate) / 2), terms)
  list(estimate = quantity(estimate, table$SE + 1e-8 * abs(estimate), terms),
       std_error = quantity(table$SE, table$SE, terms),
       df = quantity(ifelse(is.na(estimate), NA, table$df), pmin(table$df, 1e9), terms),
       lower = limit(pmin(limits[[1]], limits[[2]])), upper = limit(pmax(limits[[1]], limits[[2]])),
       statistic = quantity(statistic, pmax(abs(statistic), 1), terms), p_value = p)
}

# The known differences that bear on a request, the most far-reaching first.
faults_in <- function(fit, model, grid, asked, ddf) {
  method <- if (inherits(fit, "lmerMod")) lmer_method(fit, ddf) else "asymptotic"
  is_contrast <- any(vapply(asked$steps, function(step) step$action %in% c("pairs", "contrast"), NA))
  is_ratio <- identical(grid@misc$tran, "log") && identical(grid@misc$tran2, "sqrt")
  c(estimates_of(fit, model, corrected = TRUE)$fault,
    if (method == "kenward-roger" && any(weights(fit) != 1)) "pbkrtest-weights",
    if (is_contrast && asked$type == "response" && !is.null(grid@misc$tran2) && !is_ratio) "emmeans-two-scales",
    if (is.null(ddf) && inherits(fit, "glm") && startsWith(family(fit)$family, "quasi")) "emmeans-quasi",
    if (any(vapply(asked$steps, approximates, NA)) || method != "asymptotic" && nobs(fit) > 3000) "emmeans-defaults",
    if (!is.null(grid@model.info$nesting) || isTRUE(asked$lost_nesting)) "emmeans-nesting")
}

sound_grid <- function(fit, model, ddf, options, faults) {
  if ("emmeans-quasi" %in% faults) ddf <- "residual"
  corrected <- estimates_of(fit, model, corrected = TRUE)
  if (!is.null(corrected)) return(reference_grid(fit, model, ddf, options, estimates = corrected))
  if (!"pbkrtest-weights" %in% faults) return(reference_grid(fit, model, ddf, options, limit = Inf))
  grid <- reference_grid(fit, model, "asymptotic", options)
  rescaled <- tests$with_rescaled_rows(fit, model)
  adjusted <- pbkrtest::vcovAdj(rescaled)
  grid@V <- as.matrix(adjusted)
  grid@dffun <- function(k, dfargs) pbkrtest::Lb_ddf(k, dfargs$plain, dfargs$adjusted)
  grid@dfargs <- list(plain = as.matrix(vcov(rescaled)), adjusted = adjusted)
  grid
}

result_emmeans <- function(fit, model, specs = NULL, formula = NULL, by = NULL, at = NULL, type = "link", level = 0.95,
                           ddf = NULL, nesting = "auto", steps = NULL, places = NULL) {
  loadNamespace("emmeans")
  asked <- list(specs = if (is.null(formula)) c(unlist(specs), if (!length(specs)) "1") else eval(as_language(formula)),
                by = unlist(by), type = type, level = level, steps = steps)
  if (!is.null(formula) && length(by)) { # emmeans would let by= replace the formula's groups.
    right <- asked$specs[[2]]
    asked$by <- unique(c(if (is.call(right) && identical(right[[1]], quote(`|`))) all.vars(right[[3]]), asked$by))
    asked$specs <- c(setdiff(all.vars(right), asked$by), asked$by)
  }
  options <- list(rg.limit = Inf, at = lapply(at, as_column))
  if (!identical(nesting, "auto")) options["nesting"] <- list(nesting)
  grid <- suppressMessages(reference_grid(fit, model, ddf, options))
  if (length(at) && identical(nesting, "auto")) {
    whole <- suppressMessages(reference_grid(fit, model, "asymptotic", options["rg.limit"]))@model.info$nesting
    asked$lost_nesting <- !is.null(whole) && !identical(whole, grid@model.info$nesting)
    if (asked$lost_nesting) options$nesting <- whole
  }
  found <- table_quantities(suppressMessages(followed(grid, model, asked)))
  faults <- faults_in(fit, model, grid, asked, ddf)
  if ("emmeans-two-scales" %in% faults) { # R's ratios are shown beside the differences.
    found <- lapply(found, function(own) replace(own, "terms", list(gsub(" / ", " - ", own$terms, fixed = TRUE))))
  }
  if (inherits(fit, "lmerMod") && lmer_method(fit, ddf) == "kenward-roger" && nobs(fit) > MOST_KENWARD_ROGER_ROWS) {
    found[-1] <- unavailable(names(found)[-1], "too many rows for pbkrtest; ddf=\"satterthwaite\" can be audited")
  } else if (length(faults) && model$run == "tight") {
    sound <- suppressMessages(followed(sound_grid(fit, model, ddf, options, faults), model, asked, faults))
    found <- with_counterparts(found, table_quantities(sound), faults[1])
  }
  printed <- if (length(places)) list(misprint = quantity(numeric(length(places)), terms = places))
  c(from("emmeans", found), from("the audited table", printed))
}
