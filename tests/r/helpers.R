library(lme4)

evaluate <- function(code, columns) {
  scope <- new.env(parent = globalenv())
  scope$d <- as_frame(columns)
  suppressMessages(suppressWarnings(eval(parse(text = code), scope)))
}

model_matrix <- function(model) {
  frame <- suppressWarnings(model_caller(modifyList(model, list(contrasts = NULL)))(model.frame, list(drop.unused.levels = TRUE)))
  x <- model.matrix(terms(frame), frame, if (length(model$contrasts)) lapply(model$contrasts, as_contrast))
  list(names = colnames(x), values = as.numeric(x), rows = as.integer(rownames(frame)), offset = model.offset(frame))
}
