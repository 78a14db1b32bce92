# A linear model with a factor.
set.seed(1)
n <- 7e5
trial <- data.frame(dose = runif(n), age = rnorm(n), site = factor(sample(20, n, replace = TRUE)))
trial$response <- 2 * trial$dose + rnorm(n)
print(coef(lm(response ~ dose + age + site, trial))[["dose"]])
