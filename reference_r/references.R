# What the results of every growth reference share: new rows, and tables by age.

# Age is the first numeric column in these expressions.
age_among <- function(expressions, data) {
  names <- intersect(unlist(lapply(expressions, all.vars)), names(data))
  c(Filter(function(name) !class(data[[name]])[1] %in% c("factor", "ordered", "logical"), names), "age")[[1]]
}

# Those of contrasts= that concern this frame's factors.
contrasts_in <- function(model, frame) {
  given <- c(model$contrasts, model$other_contrasts)
  given <- given[intersect(names(given), names(frame))]
  if (length(given)) lapply(given, as_contrast)
}

variables_of <- function(layout) as.list(attr(delete.response(layout), "variables"))[-1]

rows_at <- function(age, ages, at) do.call(data.frame, c(setNames(list(unlist(ages)), age), at, check.names = FALSE))

# Returns the function that gives an equation's columns and offset for new rows, as predict.lm does.
new_columns <- function(frame, x, data) {
  layout <- delete.response(terms(frame))
  levels <- .getXlevels(layout, frame)
  function(rows) {
    for (name in intersect(names(rows), names(Filter(is.factor, data)))) {
      rows[[name]] <- factor(as.character(rows[[name]]), levels(data[[name]]), ordered = is.ordered(data[[name]]))
    }
    frame <- model.frame(layout, rows, na.action = na.pass, xlev = levels)
    own <- model.matrix(layout, frame, attr(x, "contrasts"))
    list(x = own, offset = if (is.null(model.offset(frame))) 0 else model.offset(frame))
  }
}

as_label <- function(x) if (is.numeric(x)) sprintf("%.10g", x) else x

cell_quantity <- function(values, scale, rows, columns) {
  quantity(values, scale, c(outer(as_label(rows), as_label(columns), paste, sep = ", ")))
}

age_labels <- function(age, ages) paste(age, "=", as_label(unlist(ages)))

# New rows that are incomplete have no value.
valued_rows <- function(name, values, scale = 1) {
  known <- !is.na(values)
  found <- quantity(unname(values[known]), rep_len(scale, length(values))[known])
  setNames(list(quantity(which(unname(known))), found), c("rows", name))
}
