# Distributional regression in gamlss, which takes no missing values and so is given the complete rows.

library(gamlss)
PARAMETERS <- c("mu", "sigma", "nu", "tau")

# Each smooth term's variable and each formula's ordinary columns become plain columns of one frame.
read_model <- function(model) {
  data <- as_frame(model$columns)
  scope <- list2env(c(lapply(model$vectors, as_column), pb = function(x, ...) x), parent = globalenv())
  given <- lapply(model$row_options, function(text) eval(as_language(text), data, scope))
  frames <- lapply(model$formulas, function(text) {
    model.frame(eval(as_language(text), scope), data, na.action = na.pass)
  })
  w <- if (is.null(given$weights)) rep(1, nrow(data)) else given$weights
  used <- which(do.call(complete.cases, unname(frames)) & w > 0 & if (is.null(given$subset)) TRUE else given$subset)
  rows <- if (identical(model$weight_type, "frequency")) rep(used, w[used]) else used
  plain <- data.frame(
    y = c(frames[[1]][rows, 1]),
    w = if (identical(model$weight_type, "sampling")) w[rows] / mean(w[rows]) else 1
  )
  equations <- lapply(seq_along(frames), function(i) {
    layout <- terms(frames[[i]])
    frame <- structure(droplevels(frames[[i]][rows, , drop = FALSE]), terms = layout)
    contrasts <- if (length(model$all_contrasts[[i]])) lapply(model$all_contrasts[[i]], as_contrast)
    x <- model.matrix(layout, frame, contrasts)
    x <- x[, sort(with(qr(x), pivot[seq_len(rank)])), drop = FALSE]
    names <- paste0(PARAMETERS[i], seq_len(ncol(x)))
    plain[c(names, paste0("offset", i))] <<- cbind(x, if (is.null(model.offset(frame))) 0 else model.offset(frame))
    calls <- Map(function(label, name) {
      if (startsWith(label, "pb(")) `[[<-`(match.call(pb, str2lang(label)), "x", as.name(name)) else as.name(name)
    }, colnames(x), names)
    offset_term <- if (!is.null(model.offset(frame))) paste0("offset(offset", i, ")")
    list(x = x, calls = unname(calls), smooth = startsWith(colnames(x), "pb("), offset = offset_term)
  })
  list(data = plain, equations = equations, used = used, first = !duplicated(rows))
}

# `starts` may give each smooth term's first lambda.
fit_gamlss <- function(model, read, starts = NULL, ...) {
  formulas <- Map(function(equation, i) {
    for (j in seq_along(starts[[i]])) equation$calls[equation$smooth][[j]]$start <- starts[[i]][[j]]
    constant <- colnames(equation$x) == "(Intercept)"
    intercept <- if (any(constant)) "1" else "0"
    labels <- vapply(equation$calls[!constant], deparse1, "", control = "digits17")
    reformulate(c(intercept, labels, equation$offset), if (i == 1) "y", env = globalenv())
  }, read$equations, seq_along(read$equations))
  names(formulas) <- c("formula", paste0(PARAMETERS[seq_along(formulas)[-1]], ".formula"))
  assign(".gamlss_data", read$data, globalenv())
  options <- list(family = as.name(model$family), data = quote(.gamlss_data), weights = quote(w), ...)
  do.call(gamlss, c(formulas, options), envir = globalenv())
}

fitted_values <- function(fit) sapply(fit$parameters, function(name) unname(fitted(fit, name)), simplify = FALSE)

# From the family's own first derivatives. vcov.gamlss differences the likelihood twice, with a fixed step.
coefficient_covariance <- function(model, read, fit) {
  family <- get(model$family)()
  links <- function(name, i) family[[paste0(PARAMETERS[i], ".", name)]]
  numbers <- seq_along(fit$parameters)
  eta <- lapply(numbers, function(i) fit[[paste0(PARAMETERS[i], ".lp")]])
  to_beta <- lapply(read$equations, function(equation) to_unit(equation$x))
  x <- Map(function(equation, back) equation$x %*% back, read$equations, to_beta)
  scores <- function(eta) {
    values <- c(list(y = fit$y), setNames(lapply(numbers, function(i) links("linkinv", i)(eta[[i]])), fit$parameters))
    do.call(cbind, lapply(numbers, function(i) {
      slope <- family[[c("dldm", "dldd", "dldv", "dldt")[i]]]
      x[[i]] * read$data$w * do.call(slope, values[names(formals(slope))]) * links("dr", i)(eta[[i]])
    }))
  }
  information <- do.call(rbind, lapply(numbers, function(i) {
    step <- 1e-6 / sqrt(mean(fit[[paste0(PARAMETERS[i], ".wt")]]))
    below <- scores(replace(eta, i, list(eta[[i]] - step)))
    above <- scores(replace(eta, i, list(eta[[i]] + step)))
    crossprod(x[[i]], below - above) / (2 * step)
  }))
  if (startsWith(model$family, "BCT") && min(fitted(fit, "tau")) > 1e4) { # The information in an infinite tau is noise.
    tau <- rep(numbers, sapply(x, ncol)) == 4
    information[outer(tau, tau, "!=")] <- 0
  }
  back <- as.matrix(Matrix::bdiag(to_beta))
  bread <- back %*% solve((information + t(information)) / 2, tol = 0)
  if (identical(model$weight_type, "sampling")) crossprod(scores(eta) %*% t(bread)) else bread %*% t(back)
}

# How a curve is split between a formula's intercept, its line and its smooth part depends on R's path, so those
# coefficients are not compared.
quantities <- function(model, read, fit, covariance) {
  values <- lapply(fitted_values(fit), `[`, read$first)
  at <- function(prefix, x) do.call(paste0(prefix, model$family), c(list(x), values))
  centiles <- sapply(c(0.004, 0.03, 0.5, 0.97, 0.996), function(p) at("q", rep(p, sum(read$first))))
  labels <- unlist(Map(function(equation, name) {
    paste0(if (name != "mu") paste0(name, ": "), colnames(equation$x))
  }, read$equations, fit$parameters))
  ordinary <- unlist(lapply(read$equations, function(equation) {
    !equation$smooth & !(any(equation$smooth) & colnames(equation$x) == "(Intercept)")
  }))
  estimates <- setNames(unlist(lapply(fit$parameters, function(name) coef(fit, name))), labels)
  errors <- setNames(sqrt(diag(covariance)), labels)
  spread <- centiles[, 4] - centiles[, 2]
  unbounded <- startsWith(labels, "tau: ") & startsWith(model$family, "BCT") & min(values$tau, Inf) > 1e4
  reason <- "tau has no finite estimate"
  comparable <- quantity(estimates[ordinary], errors[ordinary], labels[ordinary])
  list(nobs = quantity(nrow(read$data)), rows = quantity(read$used),
       deviance = quantity(deviance(fit)), aic = quantity(GAIC(fit)),
       edf = quantity(sapply(fit$parameters, function(name) fit[[paste0(name, ".df")]])),
       estimate = without(comparable, unbounded[ordinary], reason),
       std_error = without(quantity(errors, errors), unbounded, reason),
       centiles = quantity(centiles, if (model$family == "NO") spread else pmin(centiles, 10 * spread)),
       zscores = quantity(unname(residuals(fit)[read$first])))
}

# Z-scores with the upper tail taken directly, from the kernel's own survival function.
upper_zscores <- function(model, fit) with(fitted_values(fit), {
  if (model$family == "NO") return((fit$y - mu) / sigma)
  above <- switch(sub("o$", "", model$family),
    BCCG = function(z) pnorm(-z),
    BCT = function(z) pt(-z, tau),
    BCPE = function(z) pgamma((abs(z) * sqrt(gamma(3 / tau) / gamma(1 / tau)))^tau, 1 / tau, lower.tail = FALSE) / 2
  )
  z <- ifelse(nu == 0, log(fit$y / mu), expm1(nu * log(fit$y / mu)) / nu) / sigma
  cut <- above(1 / (sigma * abs(nu)))
  ifelse(residuals(fit) > 5, -qnorm(pmax(above(z) - cut * (nu < 0), 0) / (1 - cut)), residuals(fit))
})

# R never moves a lambda that has reached a limit, so it is restarted from its own answer until nothing changes.
converge <- function(model, read, values, starts) {
  previous <- Inf
  crept <- FALSE
  for (restart in 1:6) {
    arguments <- list(
      model, read, starts,
      control = gamlss.control(1e-7, 60, trace = FALSE),
      i.control = glim.control(1e-6, bf.tol = 1e-6)
    )
    starting_values <- if (length(values)) setNames(values, paste0(names(values), ".start"))
    fit <- do.call(fit_gamlss, c(arguments, starting_values))
    crept <- crept || !fit$converged # Steps that small also stop R before it arrives.
    if (abs(deviance(fit) - previous) < 1e-5) break
    previous <- deviance(fit)
    values <- fitted_values(fit)
    starts <- lapply(fit$parameters, function(name) {
      lapply(fit[[paste0(name, ".coefSmo")]], function(own) min(max(own$lambda, 1e-6), 1e5))
    })
  }
  # A smooth term's search keeps R from ever settling, and a tau that heads for infinity never arrives.
  structure(fit, crept = crept && !length(unlist(model$lambdas)) && max(fitted_values(fit)$tau, 0) < 1e4)
}

audit <- function(model) {
  read <- read_model(model)
  fit <- NULL
  default <- observe({
    fit <- fit_gamlss(model, read, control = gamlss.control(trace = FALSE))
    quantities(model, read, fit, suppressWarnings(vcov(fit)))
  })
  tight <- observe({
    fit <- converge(model, read, if (!is.null(fit)) fitted_values(fit), NULL)
    if (length(model$fitted) && (attr(fit, "crept") || abs(deviance(fit) - model$deviance) > 5e-3)) {
      message(
        "R's iteration ended elsewhere or did not converge, ",
        "so it was restarted at pyport's estimates to see if they are a fixed point of it."
      )
      fit <- converge(model, read, lapply(model$fitted, `[`, cumsum(read$first)), model$lambdas)
    }
    quantities(model, read, fit, coefficient_covariance(model, read, fit))
  })
  far <- any(tight$value$zscores$values > 5)
  independent <- if (far) {
    zscores <- unname(suppressWarnings(upper_zscores(model, fit)))[read$first]
    list(zscores = c(quantity(zscores), fault = "gamlss-upper-tail"))
  }
  answers(c("gamlss", "gamlss.dist"), default, tight, independent = independent)
}

benchmark <- function(model) {
  read <- read_model(model)
  timed(function() fit_gamlss(model, read, control = gamlss.control(trace = FALSE)), deviance)
}
