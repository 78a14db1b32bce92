# Principal components.
set.seed(1)
cells <- matrix(runif(2e5 * 40), ncol = 40)
print(prcomp(cells, scale. = TRUE)$sdev[1])
