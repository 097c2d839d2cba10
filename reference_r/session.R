# R's account of itself, for a report.

# A library's folder can name the user, so only its file name is kept.
session_lines <- function() {
  info <- sessionInfo()
  for (library in c("BLAS", "LAPACK")) info[[library]] <- basename(as.character(info[[library]]))
  trimws(capture.output(print(info)), "right")
}
