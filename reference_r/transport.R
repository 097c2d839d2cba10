# Takes requests from pyport and answers them, in base R alone. Both are plain vectors and lists, serialised.

if (!l10n_info()$`UTF-8`) { # Otherwise a formula could not name a column in another alphabet.
  for (locale in c("C.UTF-8", "en_US.UTF-8", ".UTF-8")) {
    if (nzchar(suppressWarnings(Sys.setlocale("LC_CTYPE", locale)))) break
  }
  rm(locale)
}

# Only NULL, lists with their names, text and doubles go back.
plain_value <- function(x) {
  if (is.null(x)) return(NULL)
  if (typeof(x) == "list") return(lapply(unclass(x), plain_value))
  if (is.character(x)) enc2utf8(as.vector(unclass(x))) else as.vector(as.double(x))
}

answer_request <- function(bytes) {
  reply <- tryCatch({
    request <- unserialize(bytes)
    plain_value(serve(request$script, request$name, request$arguments))
  }, error = function(e) list(error = conditionMessage(e)))
  serialize(reply, NULL, version = 2)
}

# Under Rscript each line of input announces a request. The bytes go by file, as Windows would alter them in a pipe.
answer_files <- function(folder) {
  input <- file("stdin", "r")
  path <- function(name) file.path(folder, name)
  while (length(readLines(input, 1))) {
    bytes <- readBin(path("request"), "raw", file.size(path("request")))
    unlink(path("request"))
    writeBin(answer_request(bytes), path("draft"))
    file.rename(path("draft"), path("reply"))
  }
}

# The version of each package, or NA where R has none.
package_versions <- function(packages) {
  version <- function(name) as.character(suppressWarnings(utils::packageDescription(name, fields = "Version")))
  c(list(R = as.character(getRversion())), sapply(packages, version, simplify = FALSE))
}

loading_errors <- function(packages) {
  sapply(packages, simplify = FALSE, function(name) tryCatch({ loadNamespace(name); NULL }, error = conditionMessage))
}

if (length(commandArgs(trailingOnly = TRUE))) { # Rscript transport.R COMMON.R FOLDER
  sys.source(commandArgs(trailingOnly = TRUE)[1], globalenv())
  answer_files(commandArgs(trailingOnly = TRUE)[2])
}
