# Bootstraps a mean on three cores.
values <- runif(8e6)
resample <- function(i) mean(sample(values, replace = TRUE))
means <- unlist(parallel::mclapply(1:3, resample, mc.cores = 3))
stopifnot(length(means) == 3)
print(sd(means))
