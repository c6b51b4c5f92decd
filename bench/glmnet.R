# Serves bench.peers.glmnet: reads a problem from the working folder, then answers "fit" and "save" on stdin.
if (!requireNamespace("glmnet", quietly = TRUE)) {
  cat("missing\n")
  quit()
}
settings <- commandArgs(trailingOnly = TRUE)
read <- function(name) readBin(name, "double", file.size(name) / 8)

y <- factor(read("y"))
lambda <- read("lambda")
weights <- matrix(read("weights"), nrow = length(y))
X <- if (file.exists("indptr")) {
  Matrix::sparseMatrix(
    i = read("indices"), p = read("indptr"), x = read("data"), index1 = FALSE,
    dims = c(length(y), length(read("indptr")) - 1)
  )
} else {
  matrix(read("data"), nrow = length(y))
}
glmnet::glmnet.control(fdev = 0, devmax = 1)

fit_path <- function(set) {
  rows <- weights[, set] > 0
  glmnet::glmnet(
    if (all(rows)) X else X[rows, , drop = FALSE], y[rows],
    family = if (nlevels(y) > 2) "multinomial" else "binomial", weights = weights[rows, set],
    alpha = as.numeric(settings[1]), thresh = as.numeric(settings[2]),
    lambda = lambda, standardize = FALSE, maxit = 1e7
  )
}

# Classes vary fastest, then columns, then strengths.
flat_coef <- function(path) do.call(rbind, lapply(c(path$beta), function(beta) as.vector(as.matrix(beta))))

requests <- file("stdin", "r")
repeat {
  cat("ready\n")
  flush(stdout())
  request <- readLines(requests, 1)
  if (length(request) == 0) break
  if (request == "fit") {
    paths <- lapply(seq_len(ncol(weights)), fit_path)
  } else {
    writeBin(unlist(lapply(paths, flat_coef)), "coef")
    writeBin(as.vector(unlist(lapply(paths, function(path) path$a0))), "intercept")
  }
}
