library(lme4)

evaluate <- function(code, columns) {
  scope <- new.env(parent = environment(evaluate))
  scope$d <- as_frame(columns)
  suppressMessages(suppressWarnings(eval(parse(text = code), scope)))
}

model_matrix <- function(model) {
  without_contrasts <- modifyList(model, list(contrasts = NULL))
  frame <- suppressWarnings(model_caller(without_contrasts)(model.frame, list(drop.unused.levels = TRUE)))
  x <- model.matrix(terms(frame), frame, if (length(model$contrasts)) lapply(model$contrasts, as_contrast))
  list(names = colnames(x), values = as.numeric(x), rows = as.integer(rownames(frame)), offset = model.offset(frame))
}

# lmerTest's fit, converged far beyond its default.
tight_lmer <- function(formula, d, ...) {
  control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11))
  do.call(lmerTest::lmer, list(formula, quote(d), control = control, ...), envir = environment(formula))
}

tight_glmer <- function(formula, d, ...) {
  control <- glmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10), tolPwrss = 1e-12)
  do.call(glmer, list(formula, quote(d), control = control, ...), envir = environment(formula))
}

as_table <- function(x) {
  x <- as.data.frame(x)
  list(rows = rownames(x), columns = lapply(x, function(v) if (is.numeric(v)) as.numeric(v) else as.character(v)))
}
