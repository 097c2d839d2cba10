# Reads a data file with R's own readers, and counts the cells that agree with pyport's columns.
# R is told the names that the model uses and the options that were typed, but not how pyport took the file apart.

DATE_FORMATS <- c("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%b %d, %Y", "%b %d %Y", "%d %b %Y", "%d-%b-%Y", "%d%b%Y",
                  "%d %b %y", "%d-%b-%y", "%d%b%y", "%b %d, %y", "%d/%b/%Y")
DAY_FIRST <- c(outer(c("%d/%m/", "%d.%m.", "%d-%m-"), c("%Y", "%y"), paste0))
MONTH_FIRST <- c(outer(c("%m/%d/", "%m.%d.", "%m-%d-"), c("%Y", "%y"), paste0))

# Finds the table in a matrix of text, under the first line that has all the wanted names. NULL if there is none.
table_in <- function(cells, wanted) {
  names_at <- function(i) make.unique(replace(cells[i, ], cells[i, ] %in% c("", NA), "X"))
  header <- Find(function(i) all(wanted %in% names_at(i)), seq_len(min(nrow(cells), 200)))
  if (is.null(header)) return(NULL)
  filled <- !is.na(cells) & cells != ""
  rows <- which(seq_len(nrow(cells)) > header & rowSums(filled) > 0)
  # Notes have one cell, and they or a total end the table.
  is_last <- rowSums(filled[rows, -1, drop = FALSE]) == 0 & grepl("[[:alpha:]]", cells[rows, 1]) & ncol(cells) > 1 |
    grepl("^(grand )?(totals?|sum)\\W*$", cells[cbind(rows, max.col(filled[rows, , drop = FALSE], "first"))], TRUE)
  # As in read.table, a header that is one cell short leaves the first column to the rows' names.
  width <- max(which(filled[header, ]))
  kept <- rows[rev(cumprod(rev(is_last))) == 0]
  shift <- width < ncol(cells) && mean(filled[kept, width + 1]) > 0.5 && !anyDuplicated(cells[kept, 1]) &&
    isTRUE(attr(cells, "widths")[header] == width)
  columns <- lapply(match(wanted, names_at(header)) + shift, function(j) cells[rows, j])
  structure(list2DF(setNames(columns, wanted)), footer = length(rows) - length(kept))
}

read_text <- function(path, wanted, options) {
  source <- file(path, encoding = c(options$encoding, "UTF-8-BOM")[1])
  on.exit(close(source))
  lines <- readLines(source, warn = FALSE)
  lines <- lines[seq_along(lines) >= c(options$header, 1)[1]]
  for (sep in c(",", ";", "\t", "|", "")) {
    widths <- na.omit(count.fields(textConnection(lines), sep, "\"", comment.char = ""))
    if (max(widths) < length(wanted)) next
    cells <- observe(as.matrix(read.table(
      text = lines, sep = sep, quote = "\"", comment.char = "", fill = TRUE, strip.white = TRUE, encoding = "UTF-8",
      col.names = seq_len(max(widths)), colClasses = "character", na.strings = character())))$value
    found <- if (length(cells)) table_in(structure(cells, widths = widths), wanted)
    if (!is.null(found)) return(structure(found, decimal_comma = sep == ";"))
  }
}

read_sheets <- function(sheets, read, wanted, options) {
  for (sheet in if (is.null(options$table)) sheets else options$table) {
    cells <- read(sheet, c(options$header, 1)[1] - 1)
    found <- if (length(cells)) table_in(trimws(cells), wanted)
    if (!is.null(found)) return(structure(found, from_sheet = TRUE))
  }
}

excel_cells <- function(path) function(sheet, skip) {
  text <- function(cell) if (is.numeric(cell)) sprintf("%.17g", cell) else as.character(cell)
  cells <- readxl::read_excel(path, sheet, col_names = FALSE, col_types = "list", skip = skip, .name_repair = "minimal")
  do.call(cbind, lapply(unname(cells), vapply, text, ""))
}

ods_cells <- function(path) function(sheet, skip) {
  as.matrix(readODS::read_ods(path, sheet, col_names = FALSE, col_types = NA, skip = skip, .name_repair = "minimal"))
}

read_saved <- function(path, options) {
  saved <- new.env()
  load(path, saved)
  if (is.null(options$table)) Find(is.data.frame, as.list(saved)) else saved[[options$table]]
}

read_sas <- function(path, options) {
  beside <- list.files(dirname(path), full.names = TRUE)
  catalogues <- tolower(paste0(c(tools::file_path_sans_ext(basename(path)), "formats"), ".sas7bcat"))
  catalogue <- beside[head(na.omit(match(catalogues, tolower(basename(beside)))), 1)]
  haven::read_sas(path, if (length(catalogue)) catalogue, encoding = options$encoding)
}

# Missing codes are missing, and a column whose values all have labels is a factor in the order of its codes.
without_labels <- function(x) {
  labels <- sort(attr(x, "labels", exact = TRUE))
  if (!inherits(x, c("haven_labelled", "labelled")) || is.factor(x)) return(x)
  range <- c(attr(x, "na_range"), Inf, -Inf)
  values <- as.vector(unclass(x))
  values[values %in% attr(x, "na_values") | is.numeric(values) & values >= range[1] & values <= range[2]] <- NA
  if (all(values %in% c(labels, NA, ""))) factor(values, labels, names(labels)) else values
}

read_file <- function(path, wanted, options) {
  labelled <- function(frame) list2DF(lapply(frame[intersect(wanted, names(frame))], function(x) {
    without_labels(if (is.character(x)) replace(x, x == "", NA) else x)
  }))
  switch(tolower(tools::file_ext(path)),
    rds = lapply(readRDS(path), without_labels),
    rdata = , rda = lapply(read_saved(path, options), without_labels),
    xlsx = , xlsm = , xls = read_sheets(readxl::excel_sheets(path), excel_cells(path), wanted, options),
    ods = read_sheets(readODS::list_ods_sheets(path), ods_cells(path), wanted, options),
    parquet = nanoparquet::read_parquet(path),
    dta = labelled(haven::read_dta(path, encoding = options$encoding)),
    sav = , zsav = labelled(haven::read_sav(path, encoding = options$encoding)),
    por = labelled(haven::read_por(path)),
    sas7bdat = labelled(read_sas(path, options)),
    xpt = labelled(haven::read_xpt(path)),
    read_text(path, wanted, options))
}

as_iso_date <- function(text, day_first) {
  formats <- c(DATE_FORMATS, if (!isFALSE(day_first)) DAY_FIRST, if (!isTRUE(day_first)) MONTH_FIRST)
  known <- !text %in% c("", NA)
  if (!any(known) || !all(grepl("[0-9].*[0-9]", text[known])) || any(grepl(":", text))) return(text)
  readings <- lapply(formats, function(format) as.Date(paste(text, "|"), paste(format, "|"))) # The whole cell.
  readings <- unique(Filter(function(dates) isTRUE(all(dates[known] > as.Date("1000-01-01"))), readings))
  if (length(readings) == 1) ifelse(known, format(readings[[1]]), NA) else text
}

# As read.csv types a column; failing that with a decimal comma or marks between thousands, and failing that as dates.
typed <- function(text, table, options) {
  text[text %in% c("NA", if (isTRUE(attr(table, "from_sheet"))) "")] <- NA
  grouped <- function(mark, point) {
    pattern <- sprintf("^[-+]?([0-9]{1,3}([%s][0-9]{3})+|[0-9]*)([%s][0-9]*)?([eE][-+]?[0-9]+)?$", mark, point)
    if (all(grepl(pattern, text) | is.na(text))) chartr(point, ".", gsub(sprintf("[%s]", mark), "", text))
  }
  spellings <- list(text, grouped(", '\u00a0", "."), grouped(". '\u00a0", ","))
  if (isTRUE(attr(table, "decimal_comma")) && any(grepl(",", text))) spellings <- rev(spellings)
  values <- Find(Negate(is.character), lapply(Filter(length, spellings), type.convert, as.is = TRUE))
  if (is.null(values) || is.complex(values)) as_iso_date(text, options$day_first) else values
}

agreeing <- function(ours, theirs) {
  if (inherits(theirs, "POSIXlt")) theirs <- as.POSIXct(theirs)
  is_text <- function(x) is.character(x) || is.factor(x)
  if (is_text(ours) && is.logical(theirs)) ours <- as.logical(as.character(ours)) # R takes T and F for these.
  long <- is_text(ours) && is.numeric(theirs) && any(abs(theirs) > 2^53, na.rm = TRUE) # R rounds such numbers.
  if (long) ours <- as.numeric(as.character(ours))
  same <- if (is_text(ours) != is_text(theirs)) FALSE else if (is_text(ours)) {
    trimws(ours) == trimws(theirs)
  } else {
    as.numeric(ours) == as.numeric(theirs) | abs(as.numeric(ours) / as.numeric(theirs) - 1) < 1e-13
  }
  same %in% TRUE | is.na(ours) & is.na(theirs)
}

compare_file <- function(path, columns, options) {
  ours <- as_frame(lapply(columns, function(column) column[names(column) != "digits"]))
  table <- read_file(path, names(ours), options)
  if (!all(names(ours) %in% names(table))) stop("R finds no table in the file with the columns that the model uses.")
  footer <- c(attr(table, "footer"), 0)[1]
  rows <- NROW(table[[names(ours)[1]]])
  if (rows - footer <= nrow(ours) && nrow(ours) < rows) rows <- nrow(ours)
  compared <- lapply(names(ours), function(name) {
    theirs <- table[[name]][seq_len(rows)]
    if (!is.null(attr(table, "footer"))) theirs <- typed(theirs, table, options)
    same <- agreeing(ours[[name]], theirs[seq_len(nrow(ours))])
    order_of <- function(x) levels(base::droplevels(x))
    reordered <- is.factor(ours[[name]]) && is.factor(theirs) && !identical(order_of(ours[[name]]), order_of(theirs))
    list(agreeing = sum(same), first = match(FALSE, same), reordered = reordered && all(same))
  })
  list(rows = rows, columns = setNames(compared, names(ours)))
}
