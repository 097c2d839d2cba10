# The end of an exported script: read the data, run the audit's R side and print its answers.

read_digits <- function(x, name) {
  if (is.double(x) && !is.object(x)) stop("Column ", name, " must be text: R rounds numbers this long.", call. = FALSE)
  x <- replace(x <- as.character(x), x %in% c("NA", ""), NA)
  levels <- unique(x[!is.na(x)])
  levels <- levels[order(as.numeric(levels), sign(as.numeric(levels)) * rank(levels))]
  list(kind = "factor", values = as.numeric(match(x, levels)), levels = levels)
}

# Text is in the column's zone unless it ends in an offset.
read_times <- function(x, zone) {
  if (inherits(x, "POSIXt")) return(as.numeric(as.POSIXct(x)))
  text <- sub("^(.{10})$", "\\1 00:00:00", sub("Z$", "+0000", sub("T", " ", as.character(x))))
  read <- function(format) as.numeric(as.POSIXct(text, zone, format = format))
  ifelse(grepl(":.*[+-]", text), read("%Y-%m-%d %H:%M:%OS%z"), read("%Y-%m-%d %H:%M:%OS"))
}

read_data <- function(path, layout) {
  if (!file.exists(path)) stop("There is no file ", path, ". Run: Rscript audit.R data.csv", call. = FALSE)
  data <- if (grepl("[.]rds$", path, ignore.case = TRUE)) readRDS(path) else {
    # An apostrophe keeps a spreadsheet from running a cell as a formula.
    plain <- function(text) sub(paste0("^'(?=", layout$guard, ")"), "", text, perl = TRUE)
    cells <- read.csv(
      path,
      colClasses = "character", check.names = FALSE, na.strings = as.character(layout$missing), encoding = "UTF-8"
    )
    setNames(list2DF(lapply(cells, plain)), plain(names(cells)))
  }
  absent <- setdiff(names(layout$columns), names(data))
  if (length(absent)) stop(path, " has no column ", absent[1], ".", call. = FALSE)
  if (nrow(data) != layout$rows) {
    stop(path, " has ", nrow(data), " rows, but the audit had ", layout$rows, ".", call. = FALSE)
  }
  columns <- Map(function(column, name) {
    x <- data[[match(name, names(data))]]
    if (isTRUE(column$long)) return(list(kind = column$kind, digits = read_digits(x, name)))
    levels <- if (column$kind == "text") unique(na.omit(as.character(x))) else column$levels
    values <- if (length(levels)) match(as.character(x), levels) else switch(column$kind,
      logical = ifelse(is.na(as.logical(x)), suppressWarnings(as.numeric(x)), as.logical(x)),
      date = {
        with_time <- sub("^(.{10})$", "\\1 00:00:00", as.character(x))
        as.numeric(as.POSIXct(with_time, "UTC", "%Y-%m-%d %H:%M:%OS")) / 86400
      },
      `date-time` = read_times(x, column$zone),
      suppressWarnings(as.numeric(x)))
    bad <- is.na(values) & !is.na(x) & !as.character(x) %in% c("NA", "")
    if (any(bad)) stop("Column ", name, " holds ", x[bad][1], ", which the audit's data did not.", call. = FALSE)
    modifyList(column, list(values = as.numeric(values), levels = levels))
  }, layout$columns, names(layout$columns))
  given <- names(columns) %in% layout$vectors
  list(columns = columns[!given], vectors = columns[given])
}

print_answers <- function(found, longest = 60) {
  cat(paste(names(found$versions), found$versions, collapse = ", "), "\n")
  for (name in names(Filter(length, found$tight$value))) {
    tight <- found$tight$value[[name]]
    if (!length(tight$values)) next
    cat("\n", name, "\n", sep = "")
    if (length(tight$values) > longest) {
      cat(sprintf("%d values; see found$tight$value$%s\n", length(tight$values), name))
      next
    }
    column <- function(own) {
      if (is.null(own)) return(NA)
      if (is.null(tight$terms)) return(own$values[seq_along(tight$values)])
      own$values[match(make.unique(tight$terms), make.unique(own$terms))]
    }
    table <- cbind(`default R` = column(found$default$value[[name]]), `converged R` = tight$values,
                   independent = if (length(found$independent[[name]])) column(found$independent[[name]]))
    print(`rownames<-`(table, tight$terms), digits = 9, width = 1000)
  }
  cat(
    "\n",
    paste0("default R: ", found$default$said, "\n", recycle0 = TRUE),
    paste0("converged R: ", found$tight$said, "\n", recycle0 = TRUE),
    sep = ""
  )
}

use_default_contrasts(model)
found <- reference$audit(c(model, read_data(c(commandArgs(TRUE), "data.csv")[1], data_layout), claims))
print_answers(found)
