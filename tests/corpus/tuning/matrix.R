# The spread of the means of many samples.
samples <- runif(5e7)
dim(samples) <- c(5000, 10000)
print(sd(colMeans(samples)))
