# Hierarchical clustering.
set.seed(1)
points <- matrix(rnorm(6500 * 4), ncol = 4)
print(table(cutree(hclust(dist(points)), k = 5)))
