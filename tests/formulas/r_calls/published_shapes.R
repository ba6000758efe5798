# The shapes of model calls in public R scripts, with every name replaced. A blank line separates two calls.
# They are the search hits for `<- brm(`, `2 <- lmer(` and so on, in the order found and not selected by outcome.

brm(count ~ x1 * C + (x1 * C | g), family = poisson(), data = d, cores = 4, chains = 4,
    )

brm(data = d, family = gaussian, y ~ 0 + intercept + A,
    prior = c(prior(normal(0, 10), class = b), prior(student_t(3, 1, 10), class = sigma)), seed = 1)

p <- c(set_prior("normal(0,1000)", class = "b"), set_prior("normal(0,2500)", class = "Intercept"),
       set_prior("normal(0,1000)", class = "b", dpar = "beta"))
brm(data = d %>% filter(binary == 1 & D == "u" & size > 0.1 & size < 1800),
    bf(size ~ A * B + (1 + A * B|g) + (1 + A * B|h), beta ~ A * B + (1 + A * B|g) + (1 + A * B|h)),
    warmup = 1000, iter = 5000, chains = 4, prior = p, family = exgaussian(), inits = "random",
    control = list(adapt_delta = 0.8), cores = 4, backend = "cmdstanr", threads = threading(4))

brm(y ~ A * x1 + x2 * x1 + (1| g + h + k + g4 + g5), data = d)

p <- c(set_prior("normal(0, 2.5)", class = "b"), set_prior("student_t(3, 6.5, 2.5)", class = "Intercept"),
       set_prior("inv_gamma(0.4, 0.3)", class = "shape"), set_prior("student_t(3, 0, 2.5)", class = "sd"))
brm(formula = bf(count ~ A * C * B + (1 | g)), data = d, family = negbinomial(), prior = p, sample_prior = "yes",
    chains = 4, cores = 4, seed = 123, refresh = 0, backend = engine)

f <- function(data, name){
  part <- subset(data, A == name)
  m <- brm(size ~ x1, data = part, family = 'Gamma', iter = 2000,
           cores = getOption('mc.cores', parallel::detectCores()))
}

s <- 2049
p <- c(set_prior("normal(3.5, 20)", class = "Intercept"), set_prior("normal(0, 10)", class = "b"),
       set_prior("normal(0, 20)", class = "sigma"))
nc <- 4; ni <- 4000; nw <- ni / 2; nt <- 1
brm(y ~ 1 + A * B + x1 + x2 + C + x3 + (1 + A | g), data = d, prior = p, family = gaussian(),
    control = list(adapt_delta = .99, max_treedepth = 15), iter = ni, chains = nc, warmup = nw, thin = nt,
    cores = nc, seed = s)

brm(data = d, family = gaussian(), y ~ 1 + x1, seed=1, save_pars = save_pars(all = TRUE),
    control = list(adapt_delta = 0.999, max_treedepth = 14))

brm(rating | thres(gr = C) ~ 1 + (1 | g), data = d, family = acat, chains = 4, cores = 4, iter = 2000)

p <- prior(normal(0, 1), class = b)
walk2(tables, paths, function(x, path) {
  m <- brm(formula = bf(y ~ . - g + (1 | g)), data = x, family = gaussian(), drop_unused_levels = TRUE,
           chains = 4, cores = 4, iter = iter, prior = p, control = list(adapt_delta = 0.99))
})

glmer(count ~ A + offset(log(size)) + (1|g) , data=d, family="poisson")

glmer(binary ~ x1 + x2 + x3 - 1 +(1|g), data = d, family = "binomial")

glmer(binary ~ (1|g) + (1|h), data = d, family = 'binomial', control = glmerControl(optimizer ="Nelder_Mead"))

glmer(cbind(hits, n - hits) ~ C + x1 + x2 + n + A + (1|g), family = binomial(link = "logit"), data = d)

glmer(binary ~ A * B + (1 | g) + (1|h), data = d, family = binomial(link = "logit"))

glmer(count ~ C+(1|g)+(1|h), family =poisson, data = d)

glmer(count ~ x1 + (x1 | g), offset = log(size*n), family = "poisson", data = d)

glmer(first$count ~ second$A * second$C + (1|second$g), family="poisson")

f <- function(data){ tryCatch({ m <- glmer(cbind(hits, misses) ~ x1 + (1|g), data = data, family = binomial) }) }

glmer(flag ~ 1 + ns(x1, df = 6) + ns(x2, df = 6) + (1 | g) + ns(x3, df = 6) + (1 | h) + (1 | k) + (1 | g4) + (1 | g5),
      data = x, family = binomial(), control = glmerControl(optimizer = 'Nelder_Mead', optCtrl = list(maxfun = 2e5)))

lmer(y ~ 1 + (1 | g), data=d)

lmer(y ~ 1 + x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + x9 + (1|g), data = d)

lmer(y ~ x1 * I(rating == 2) + (1 | g), data = d, subset = rating != 3)

lmer(y ~ x1 +x2 +x3 + x4 + (1|g),  data = d)

d$y[c(6, 87)] <- NA
lmer(y ~ A * C + (1 | g), data = d)

d <- read_csv("d.csv")
lmer(y ~ x1 + (1|g), data = d)

lmer(y - y2 ~ 1 + (1|g),data = d)

lmer(y ~ C + A + C * A + (1|g) + (1|h) + (1|k), contrasts = list(C = 'contr.sum', A = 'contr.sum'), data = d)

glmmTMB(share ~ C + x1 + A + D + x2 + x3 + (1|g), data = d, family = beta_family())

glmmTMB(n ~ x1 + (1|g) + (1|h), data = d, family = truncated_nbinom2)

glmmTMB(y ~ 1 + A*C + x1 + (1|g), family=gaussian(), data = d, REML = TRUE)

glmmTMB(cbind( binary*n , (1-binary)*n)  ~ -1+x1 + mat(k + 0 | g), d,family = binomial())

glmmTMB(cbind(hits, misses) ~ x1 + (1|g),data = d,  family = binomial())

glmmTMB(share ~ A * B + (1 + A * B | `0-unit/site`), data = d, family = beta_family(link = "logit"),
        control = glmmTMBControl(optimizer = optim, optArgs = list(method = "BFGS"), profile = TRUE))

glmmTMB(count ~ A + (1|g), zi = ~A, disp = ~x1, data = d, family = nbinom2, doFit = TRUE)

glmmTMB(count ~ x1 + (1 | g) + (1| h), data=d, ziformula=~1, family=poisson)

glmmTMB(binary ~ x1 + A + B + C + D + (1 | g) + (1 + x1 || h) + (1 + x1 || k) + (1 + x1 || g4) + (1 + x1 || g5),
        data = d, family = binomial(link = "logit"), weights = size)

glmmTMB(count ~ x1 + x2 + x3 + x4 + x5 + x6 + x7, family=nbinom2(), data=d)

stan_glmer(y ~ 0 + x1 + x2:x1 + x3 + x4 + x5:x3 + x5:x4 + (1 | g) + (1 | h) + (1 | g4:k) + (1 | k) + (1 | g5:k) +
             x2:x6 + x2:x4 + x2:x3 + x2:x7 + x7, family = gaussian(), data = d,
           prior = student_t(location = 0, scale = 4, df = 5, autoscale = TRUE), adapt_delta = 0.95, refresh = 10,
           iter = 2000*2, seed = 1010)

stan_glmer(count ~ (1|g)+ x1 + I(x1^2), family=poisson, data=d, iter=iterations)

stan_glmer(share~C + (1|g),data = d,family = "binomial")

f<-as.formula("binary~x1+x2+x3+x4+x5+A+B+x6+x7+x8+x9+C+(1|g)")
stan_glmer(f, data=d, family=binomial(link="logit"), iter=3, chains=1)

stan_glmer(y ~ 1 + (1 | g) + (1 | h), family = gaussian, d)

stan_glmer(data = d, formula = y ~ C + (1|g/h))

stan_glmer(count ~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + A + (1|g), data = d, family = neg_binomial_2(),
           chains = 4, cores = 4, iter = 1000)

d$A <- factor(d$A)
d$g <- factor(d$g)
stan_glmer(count ~ A + x1 + A:x1 + (1|g), family=poisson, data=d)

stan_glmer(y ~ x1 + (1|g), data=d)

stan_lmer(y ~ 0 + g + (x1 | g), data=d)

stan_lmer(y ~ A + x1 + (1 | g), data = d)

stan_lmer(y ~ x1 * A + (x1 | g), data = d, chains = 2, iter = 1000, refresh = 0, cores = getOption("mc.cores", 2))

stan_lmer(y ~ (1|g/h/A/B), data=prepare(d), iter=10000, warmup=8000, adapt_delta=.999)

stan_lmer(sqrt(size) ~ x1 + x2 + (1 | g) + (1 | h), data = d, iter = 2000, chains = 3)

stan_lmer(y ~ 1 + (1 | g), data = d, prior = normal(), weights = n, iter = 800, chains = 2)

stan_lmer(y ~ binary + x1 + binary:x1 + (1 + binary | g), data = d, iter = 100, chains = 2, cores = 2)

stan_lmer(y ~ x1 + x2 + x3 + x4 + A + B + (1 | g), data = d, prior = normal(0, 2.5), prior_intercept = normal(7, 2),
          chains = 4, iter = 4000, warmup = 2000, seed = 42, adapt_delta = 0.95)

stan_lmer(y ~ x1 + (1 | g), data = d, prior_intercept = normal(40, 10), prior = normal(3, 1),
          prior_aux = exponential(1), prior_covariance = decov(reg = 1, conc = 1, shape = 1, scale = 1),
          chains = 4, iter = 5000, seed = 84735, cores = parallel::detectCores())

glmer.nb(count ~ x1 + (1|g), data = d)

glmer.nb(count ~ -1 + C + (1|g), data = d)

glmer.nb(count~A + (1 | g) + (1 | h) + (1 | k), data = d)

glmer.nb(size ~ C*A + (1|g/h), data = d)

glmer.nb(formula = count~A + B+ (1|g), data = d)

glmer.nb(count ~ offset(log(n)) + (1 | g) + (1 | g:h) + (1 | g:k), data = d)

glmer.nb(count ~ C+ (1|g/h)+ (1|k), data = d)

glmer.nb(count ~ A * B + offset(log(n)) # a comment
  + (1|g), # another
  data = d)

glmer.nb(count ~ x1 * A + x2 * A + (0 + x2 | g) + (1 | g), data = d)

p <- c(set_prior("student_t(4, 0, 10)", class = "sd", coef = "Intercept", group = "g"))
m = brm(y ~ A*x1 + (1|g), data = d, prior = p, sample_prior = TRUE, save_pars = save_pars(all = TRUE),
        control = list(adapt_delta = 0.99, max_treedepth=15), chains = 4, iter = 40000, warmup = 20000)

m = brm(size ~ x1 + x2  + (1 |g), data = d, family = inverse.gaussian(link = "log"), save_pars = save_pars(all = TRUE))

p = c(prior(normal(2, 2), class = Intercept), prior(normal(2, 2), class = Intercept, dpar = phi),
      prior(normal(0, 1), class = b, dpar = phi), prior(student_t(3, 0, 1), class = sd))
warmup = 2000
iter = warmup + 2000
thin = 2
m = brm(bf(share ~ C*x1 + (x1|g) + (1|h), phi ~ C*x1), data = d, prior = p,
        control = list(adapt_delta = 0.9995, max_treedepth = 15, stepsize = 0.005),
        warmup = warmup, iter = iter, thin = thin, family = Beta)

if(condition){
  m = brm(bf(size ~ x1 + x2 + x3 + x4, hu ~ x1 + x2 + x3 + x4), data = d, chains = 1, cores = 1, iter = 1000,
          refresh = 0, family = "hurdle_lognormal")
}

fits = foreach(i = 1:count, .packages = c("brms")) %dopar% {
  f = bf(y ~ x1 + x2 + x1 * x2, sigma ~ 1 + x2)
  d = tables[["a"]][[i]]
  m = brm(f, data = d, family = brmsfamily("gaussian", link_sigma = "log"), chains = 1, backend = "cmdstanr", cores = 1)
}

p = c(prior(normal(0,1), class = "b"), prior(normal(1.43, 2), class = "Intercept"),
      prior(exponential(1), class = "sd"), prior(exponential(1), class = "shape"))
if(is.null(m)){
  m = brm(size ~ A * x1 * B * x2 + A * D * x1 * x2 + x3 + (1 | g), data = d, family = Gamma(link = "log"), prior = p,
          chains = 4, iter = 7500, warmup = 3000, cores = 4)
}

p = c(prior(class = "b", normal(0,3)), prior(class = "sds", normal(0,3)))
m = brm(rating ~ s(x1) + (1 | g), data = d, backend = "cmdstanr", prior = p, family = cumulative(link = "probit"))

d$rating <- factor(d$rating, levels =  c(0:5), ordered = TRUE)
m = brm(rating ~ x1 + (1 + x1 | g) + (1 + x1 | h), data=d, family=cumulative(), cores=4)

brm(data = d, family = gaussian, y ~ 0 + intercept + x1 + binary + (1 + x1 | g),
    prior = c(prior(normal(14.5, 20), class = b, coef = "intercept"), prior(normal(0, 10), class = b),
              prior(student_t(3, 0, 10), class = sd), prior(student_t(3, 0, 10), class = sigma),
              prior(lkj(4), class = cor)),
    iter = 2000, warmup = 1000, chains = 4, cores = 4, control = list(adapt_delta = .95))

d<- subset(d, d$y < 2)
brm(data = d, family = gaussian, y ~ C + (1 + C| g),
    prior = c(prior(normal(0, 1), class = Intercept), prior(normal(0, 1), class = b)))

m <-
  # a comment
  brm(data = d, family = bernoulli, formula = binary ~ C + x1 + x2 + C:x2 + (1 + C + x1 + x2 + C:x2| g),
      prior = c(prior(normal(0, 10), class = Intercept), prior(normal(0, 10), class = b), prior(cauchy(0, 1), class = sd)),
      iter = 2000, warmup = 1000, chains = 4, cores = 4, thin = 3, control = list(adapt_delta = 0.9995))

brm(data = d, family = bernoulli, binary ~ A + (1|g/h),
    prior <- c(prior(normal(0.9, 1), class = "Intercept"), prior(normal(0, 1), class = "b")),
    iter = 6000, warmup = 1000, chains = 3, cores = 3, control = list(adapt_delta = 0.99))

brm(data = d, family = gaussian, y ~ binary * A * B, autocor = cor_ar(~time),
    prior <- c(prior(normal(0, 10), class = Intercept), prior(normal(0, 1), class = b)),
    iter = 6000, warmup = 1000, chains = 3, cores = 2)

brm(data = d, formula = log(size) ~ 1 + x1 + x2 + x3 + (1 | g) + (1 | h),
    prior = c(prior(normal(0, 1), class = b), prior(exponential(1), class = sigma)),
    control = list(adapt_delta = 0.90, max_treedepth = 12), chains = 2, family = gaussian, cores = 4, file = "fits/m")

p <- prior(normal(0, 1), class = b)
brm(data = d, family = binomial(link = logit), hits | trials(n) ~ x1 + x2 + x1:x2, prior = p, iter = 12500,
    warmup = 500, chains = 4, cores = 4, seed = 9, file = (here::here("output", "m.rds")))

brm(data = d, family = gaussian(), seed = 1337, bf(y ~ 1 + x1 + (1 |s| g), sigma ~ 1 + x1 + (1 |s| g)))

brm(data = d, family = gaussian,
    formula = bf(size ~ K*N0/(N0 + (K-N0) * exp(-r * n)), N0 ~ 1, r ~ 1, K ~ 1, nl = T),
    prior <- c(prior(gamma(2, 1), nlpar = "N0", lb = 0), prior(normal(0, 1), nlpar = "r"),
               prior(normal(1500, 100), nlpar = "K"), prior(cauchy(0, 1), class = sigma)),
    iter = 6000, warmup = 1000, chains = 1, cores = 1)

f <- brms::bf(y ~ 0 + mi(latent)) + brms::bf(y2 ~ 0 + mi(latent)) + brms::bf(latent | mi() ~ 0) +
  brms::set_rescor(rescor = FALSE)
p <- c(brms::set_prior("normal(0, 1)", class = "b", coef = "milatent", resp = "y"),
       brms::set_prior("gamma(1, 1)", class = "sigma", resp = "y2", lb = 0),
       brms::set_prior("gamma(1, 1)", class = "sigma", resp = "latent", lb = 0))
brms::brm(f, data = d, prior = p, family = gaussian(), seed = 1, cores = cores, chains = chains,
          sample_prior = "yes", iter = 2000)

brms::brm(y ~ (A * B) + (1 | g), data = d, cores = cores, iter = iter, thin = thin)

d$x1 = as.vector(scale(d$x2))
brms::brm(count ~ x1*A + (1 | g), family = poisson, iter = 4000, cores = 4, chains = 4, seed = 1234,
          control = list(adapt_delta = 0.8, max_treedepth=15), data = d)

brms::brm(y ~ x1 + x2, data = d, refresh = 0)

brms::brm(log(size) ~ scale(x1) + (1|gr(g, cov = V)) + (1|h), data = d, family = gaussian(),
          data2 = list(V = V), iter = 4000, cores = 2)

f1 <- bf(y ~ 1 + A + B + (-1 + A|q| g) + (1 | h),  sigma ~ -1 + A) + gaussian()
f2 <- bf(y2 ~ 1 + A + D + (-1 + A|q| g) + (1 | h),  sigma ~ -1 + A) + gaussian()
f3 <- bf(x9 ~ 1 + A + D + (-1 + A|q| g) + (1 | h), sigma ~ -1 + A) + gaussian()
brms::brm(f1 + f2 + f3 + set_rescor(TRUE), data = d, iter = 6000, warmup = 2000, chains = 4, cores = 4,
          save_pars = save_pars(), file = "./m", file_refit = "on_change", control = list(adapt_delta = 0.98))

brms::brm(y ~ x1 + x2, data = d)

m = lmer(log10(size) ~ C + (1|g), data = d)

m = lmer(y ~ C + (1|g), data=d, REML=TRUE)

for(level in unique(d$A)){
  part = d[d$A==level,]
  m = lmer(y ~ 1 + x1 + (1 + x2 | g) + (1 + x2 | h), data = part)
}

m = lmer(log10(size) ~ A * C + (1|g), REML = FALSE,data=d)

m = lmer(share ~ A * B + (1|g), data = d)

m = lmer(y ~ A*k*B + scale(x1) + (1|k), data = d)

m = lmer(sqrt(size) ~ A * C + (1 | A:g), data = d)

d = data.frame(x1, y, g=g)
m = lmer(y ~ x1 + (1|g), data=d)

m = glmer(count ~ x1 + C + (1|g) + (1|h), data=d, offset=log(n), family="poisson", verbose=TRUE, nAGQ = 0)

d %>% group_by(A) %>% do(m = glmer(binary ~ 1 + (1 | g), data = ., family = "binomial"))

excluded = d$g=='s1' & d$time>1
keep = !excluded
m = glmer(flag ~ x1 + x2 + (1 | g), family = 'binomial', data=d[keep,])

m = glmer( formula = cbind(  hits , n - hits ) ~ 0 + binary + x1 + (0+binary + x1|g), data = d , family = binomial ,
           nAGQ=1 , verbose=0 )

m = glmer(count ~ 1 + A*B*scale(x1) + (1|g), family = poisson, d)

m = glmer(count ~ x1 + (1|g), family = "poisson", data = d)

m = glmer(binary ~ x1 + x2 + x3 + (x1 | g), family = binomial(), data = d)

p <- c(prior(normal(0, 0.5), class = "b"), prior(cauchy(0, 1), class = "sd"), prior(cauchy(0, 1), class = "sigma"))
brm(y ~ A * B + (1 | g) + (1 | h), data = d, warmup = 2000, iter = 4000, chains = 4, family = gaussian(), cores = 4,
    prior = p, control = list(adapt_delta = 0.99, max_treedepth = 20), file = here("models", "m"))

d <- rbind(first, second)
d$binary <- factor(d$binary)
f <- bf(share ~ binary)
brm(f, data = d, family = exgaussian(), chains = 4, cores = 4, backend = "cmdstan")

prior <- c(prior(normal(0, 1), class = "b"))
brm(formula = share ~ x1 + x2, data = d, family = Beta(), prior = prior, chains = 4, iter = 4000, warmup = 1000,
    control = list(adapt_delta = 0.99))

brm(bf(y ~  x1 + x2 + x3 + x4 + x5 + (1|g)), family = gaussian,
    prior = c(prior(normal(0, 10), class = Intercept), prior(normal(0, 1), class = b),
              prior(cauchy(0, 1), class = sd), prior(cauchy(0, 1), class = sigma)), data = d)

brm(bf(count ~ A+(1|g)), data = d, family = poisson, save_all_pars = TRUE)

brm(formula = size ~ A + (1 + A | g) , data = d, family = lognormal(), warmup = 10000, iter = 20000, chains = 4,
    cores = 8, control = list(adapt_delta = 0.9999))

p <- prior(normal(0, 10), class = "b") +
  prior(normal(0, 10), class = "Intercept")
brm( binary ~ 1 + C + x1 + x2, data = d, family = bernoulli("logit"), prior = p, iter = 4000)

d <- data.frame(y,x1,x2)
brm(y ~ 1 + x1 + x2, data = d, family = gaussian,
    prior = c(prior(normal(10, 100), class = Intercept), prior(normal(2, 10), class = b, coef = x1),
              prior(normal(2, 10), class = b, coef = x2), prior(exponential(1), class = sigma)),
    iter = 4000, warmup = 2000, chains = 4, cores = 4, seed = 123)

d$x1 <- as.numeric(scale(d$x2))
p <- c(prior(normal(0, 2), class = "Intercept"), prior(normal(0, 1), class = "b"))
brm(count ~ x1, data = d, family = poisson(), prior = p, chains = 4, cores = 4, seed = 1, file = "fits/m1")

brm(rating | thres(3, gr = as.factor(k)) ~ x1 + x2 + x3 + binary + x4 + (x1 + x2 + x3 + binary | k),
    family = cumulative("logit"), data = d,
    prior = c(prior(normal(0, 1), class = b), prior(normal(0, 2), class = Intercept),
              prior(exponential(1), class = sd, group = k), prior(lkj(2), class = cor, group = k)),
    iter = 2000, warmup = 1000, chains = 4, cores = 4, seed = 15123)

f1 <- bf(y ~1 + (1|p|gr(g, cov = V)), sigma ~ 1 + (1|p|gr(g, cov = V)))
f2 <- bf(y2 ~1 + (1|p|gr(g, cov = V)), sigma ~ 1 + (1|p|gr(g, cov = V)))
f <- f1 + f2 + set_rescor(TRUE)
p <- default_prior(f, data = d, data2 = list(V = V), family = gaussian())
brm(f, data = d, data2 = list(V = V), chains = 2, cores = 2, iter = 3000, warmup = 2000, prior = p,
    backend = "cmdstanr", threads = threading(9), control = list(adapt_delta = 0.95, max_treedepth = 15))

brm(bf(count ~ binary + x1 + offset(log(n)) + (1 | g)), data = d %>% filter(A == "a"), family = negbinomial(),
    chains = 4, cores = 4, iter = 4000, control = list(adapt_delta = 0.95))

brm(formula = y ~ x1 * x2, family = gaussian(link = 'identity'), data = d, seed = 1,
    prior = c(set_prior('', class = 'Intercept'), set_prior('', class = 'sigma')))

p <- c(prior(normal(0, 10), class = Intercept, coef = ""), prior(cauchy(0, 10), class = sd), prior(lkj(2), class = cor) )
brm(hits | trials(n) ~ 1 + (1 + x1|g), family = binomial(link = "logit"), prior = p, data = d, save_all_pars = TRUE,
    warmup = 2000, iter = 1e4, cores = parallel::detectCores(), control = list(adapt_delta = 0.95) )

brm(rating ~ s(x1, bs = 'cr', k = 3) + x2 + s(x3, bs = 'cr', k = 5) + (x1|g), data=d, family=cumulative("logit"),
    seed=123, control = list(adapt_delta = .99), threshold="flexible")

brm(formula = y | se(size) ~ 1 + (1|g) + (1|h), data = d, iter = 40000, warmup = 1000,
    control = list(adapt_delta = 0.99), core = 6, chains = 6)

brm(data = d, family = gaussian, y ~ A * B + x1 + x2 + x3,
    prior <- c(prior(normal(0, 100), class = Intercept), prior(normal(0.03, 10), class = b, coef = Ab),
               prior(normal(-0.33, 10), class = b, coef = Bq), prior(normal(0, 10), class = b, coef = Ab:Bq),
               prior(normal(0, 10), class = b, coef = x1)), iter = 6000, warmup = 1000, chains = 3, cores = 2)

brm(rating ~ x1 + A + x1*A + C + x2 + (1 | g), family = cumulative(link = "logit", threshold = "flexible"), data = d)

d$C <- factor(d$code, levels = c(0, 1, 2), labels = c("c", "d", "e"))
p <- c(prior(normal(0, 1), class = "b"), prior(exponential(1), class = "phi"), prior(normal(0, 1), class = "Intercept"))
brm(formula = bf(share | mi() ~ C + (1 | g) + (1 | h) + (1 | k)), data = d, family = Beta(), prior = p,
    chains = 4, cores = 4, iter = 4000, seed = 123, control = list(adapt_delta = 0.99), file = "m")

f <- bf(count ~ log(size + 2) + (1|g), zi ~ 1, family = zero_inflated_poisson(link = 'log'))
p <- prior(normal(0.5, 3), class = 'Intercept') + prior(normal(0, 5), class = 'b') +
  prior(student_t(3, 0, 2), class = 'sd') + prior(logistic(0, 1), class = 'Intercept', dpar = 'zi')
brm(f, prior = p, data = d, sample_prior = 'yes', iter = 5000, warmup = 1000, chains = 3, cores = 3,
    control = list(adapt_delta = 0.99, max_treedepth = 20), thin = 5, refresh = 0, backend = 'rstan')

lmer(y ~ x1*x2*x3 + (1 | g/h), d %>% filter(A=="a" & x3 > 0))

lmer(log(size + 1) ~ #x2 + I(x2^2) +
       C + x1 + I(x1^2) + (1|g) + (1|h), data=all)

lmer(y ~ x1 + (1|g), data=d)

d <- full %>% filter(time > 10)
if (nrow(d) > 0) {
  m <- lmer(y ~ C * x1 + (x1 | g), data = d)
}

lmer(y ~ x1 + A + (1 + x1| g), data = d)

d$binary <- as.numeric(d$A=="a")
lmer(y ~ x1 + (0 + x1 + binary|g), data=d)

lmer(y ~ A + x1 + x2 + x3 +  time + (1 + time | g), data = d, REML = TRUE)

lmer(y ~ A + x1 + (A|g), family=gaussian,data=d)

lmer(y~1+(1|g),data=d,REML=TRUE)

lmer(y ~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + (1 | g), REML = F, data = d)

glmer(binary ~ x1 + A + B + (1 | g), data = d, family = binomial(link = "logit"))

glmer(binary ~ A+B+D+C + A:B  + (1|g),family=binomial, data=d,
      control = glmerControl(optimizer = "optimx", calc.derivs = F, optCtrl = list(method = "nlminb")))

glmer(binary ~ A + (1|g) + (1|h), family=binomial, data=d)

glmer(size ~ x1 + (1 | g), data = d, family = Gamma(link = "log"))

d$A <- as.factor(d$A)
d$A <- relevel(d$A, "b")
glmer(size ~ A + (1|g), family = Gamma(link = "inverse"), data = d)

glmer(count ~ x1 * x2 * x3 + (1 + x2 * x3 | g) + (1 + x1 + x1:x2 | h), d, poisson,
      control = glmerControl(optimizer = "bobyqa"))

glmer(binary ~ x1 +  x2 * x3 + x4 *x2+ x5 *x2 + x6 * x2 + (1+x1 + x2|g), family = binomial, data = d,
      control=glmerControl(optimizer="bobyqa", optCtrl=list(maxfun=2e4)))

glmer(count ~  C * x1 + (1|g), data = d, family = poisson,
      control = glmerControl(optimizer="bobyqa", optCtrl = list(maxfun = 100000)))

glmer(binary ~ x1 * A * B + (1 + x1 |g/h), data = d, family = binomial(link = "logit"))

glmer(binary ~ x1 + x2 + x3 + (1 + x2 + x1 | g), data = d, family = binomial, control = CONTROL)

glmmTMB(size ~ x1 + binary + x2 + (1|g) + (1|h), data = d, ziformula= ~. , family = ziGamma(link="log"))

glmmTMB(share ~ A*x1 + A*B + x1*B + A*D + x1*D + A*x2 + x2*B + x2*D + B*D + x2*B*D + A*B*D + (1|g) + (1|h), data = d,
        family = beta_family(link = "logit"))

glmmTMB(binary ~ A + B + (1 | g), family = binomial(link = "logit"), data = d)

glmmTMB(share ~ C + (1|g), data = d, (family = beta_family(link = "logit")))

glmmTMB(count ~ scale(x1)+ offset(x2)+ (1|g)+ (1|h), data = d, family = nbinom2(link="log"))

glmmTMB(count ~ x1 + A + (1 | g), data = d, family = poisson())

glmmTMB(share ~ A * x1 * C + log(n) + (1 | g/h), data = d, family = ordbeta(link = "logit"))

glmmTMB(count ~ (1 |k/g/h) + k + x1 + x2 + x3 + A + B + k*B + A*B + A*x3 + A*x1 + offset(log(n)), data=d,
        family=nbinom2)

d <- full[full$year=="2020",]
glmmTMB(binary ~ x1 + x2, data = d, family="binomial")

glmmTMB(count ~  C + (1|g), data = d, family = nbinom2)

stan_glmer(cbind(hits, n - hits) ~ (1|g), data = as.data.frame(data), family = binomial(link=logit),
           prior_intercept = normal(0, 5), prior_aux = cauchy(0,1), seed = 12345)

f <- as.formula(y ~ x1 + (1|g) + (1|h))
stan_glmer(f, data = d, cores = CORES, chains = CHAINS, iter = 400, seed = SEED)

f <- cbind(hits, n - hits) ~ (1 | g)
p <- normal(0, 2.5, autoscale = TRUE)
stan_glmer(formula = f, data = d, family = binomial(link = "logit"), prior = p, prior_intercept = p, seed = 123,
           cores = 4, adapt_delta = 0.95)

stan_glmer(binary ~ 0 + x1 + x2 + (1 | g), data = d, family = "binomial", prior_intercept = normal(0, 1),
           prior = normal(0,1), iter = 1000, chains = 4)

stan_glmer(y ~ x1 + (1|g), d, chains = 4, cores = 4, iter = 2000)

stan_glmer(binary ~ (1 + x1 | A), data = d, family = "binomial", prior_intercept = normal(0, 1), prior = normal(0,1),
           iter = 1000, chains = 4)

SEED <- 20171208
stan_glmer(cbind(hits, misses) ~ x1 + (1 | g), data = subset(d, A == "a"), family = binomial("logit"),
           prior = normal(0, 1, scale = 1), prior_intercept = normal(0, 1, scale = 1000), seed = SEED, iter = 5000,
           chains = 4, cores = 4)

stan_glmer(formula = y ~ A + B + x1 + (x1 | g), data = d, chains = 1, refresh = 2000, seed = 12345)

d$A <- as.factor(d$A)
d <- within(d, A <- relevel(A, ref = 2))
stan_glmer(y ~ A * log(size) + (1| g/h), na.action = "na.omit", data = d, prior = student_t(df = 7),
           prior_intercept = student_t(df = 7), chains = CHAINS, cores = CORES,   iter = ITER, warmup = WARM,
           seed = SEED, control=list(adapt_delta=delta)
           #QR = TRUE
)

f <- cbind(hits, n - hits) ~ (1 | k)
p <- normal(0, 2.5, autoscale = TRUE)
stan_glmer(formula = f, data = d, family = binomial(link = "logit"), prior = p, prior_intercept = p, seed = 123,
           cores = 4, adapt_delta = 0.95)

stan_lmer(y ~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + x9 + (1|g), data = data, algorithm = "sampling")

stan_lmer(y ~ x1 + I(x1^2) + binary + x1:binary + I(x1^2):binary + x2 + binary:x2 + x3:x2 + x3:binary:x2 + (1 + x2 | g),
          chains = 4, warmup = 1000, thin = 5, iter=6000, data = d)

stan_lmer(y ~ x1 + x2 + x3 + x1*x2 + x1*x3 + x2*x3 + (x1 + x2 + x3 + x1*x2 + x1*x3 + x2*x3 | g) +  (1|h), data = d)

d <- d %>% mutate(across(where(is.integer), as.factor))
stan_lmer(y ~ C + (1|g), data= d, seed= 111)

stan_lmer(y ~ A + C + B + (1 | g), data = d, prior = normal(0, 1), prior_intercept = normal(0, 1), seed = 42,
          iter = 4000, chains = 4, cores = 4, refresh = 500)

stan_lmer(y ~ A + (1 | g), data = d, seed = 350)

stan_lmer(y ~ lag(x1) + x2 + x3 + (1 | g), data = d, chains = n_chains, iter = n_iter, seed = seed, cores = 4)

stan_lmer(y ~ 1 + x1 + x2 + (1 + x1 + x2 | g), d, prior_intercept = normal(location = 0, scale = 2),
          prior_covariance = decov(concentration = 0.5, shape = 2, scale = 2), prior_aux = cauchy(),
          adapt_delta = 0.995)

stan_lmer(y ~ x1 + (1 | g) + (1 | h), data = d, chains = getOption("mc.cores"), iter = 2000, warmup = 1000)

stan_lmer(data = d, y ~ 1 + x1, seed = 777)

glmer.nb(count ~ A + C + (1|g/h), data = d)

glmer.nb(count ~ 1 + (1|g), data = d)

glmer.nb(count ~ A + offset(log(n)) + (1 | g) + (1 | h), data = d)

glmer.nb(count ~ A + B + x1 + (1|g), data = d)

d <- na.omit(full)
glmer.nb(size ~ 1 + (1|g), data = d)

glmer.nb(count ~ x1 + x2 + x3 + x4 + x5 + (x1 | g), data = d)

glmer.nb(count ~ x1 + x2 + x3 + (1|g), data=d)

glmer.nb(count ~ A + (1|g), data = d)

glmer.nb(count ~ x1 + (1|g) + (1|h), data=d)

glmer.nb(data = d, formula = round(size + 1) ~ (1 | g) + ( 1 + binary | h) + x1 + binary, nAGQ = 0)

brm(formula = y ~ A + C + x1 + I(x1^2) +
      #B +
      x2 + x3 + x4 + x5 + x6 + x7 + x8 + x9 + (1|g), data = d, family = gaussian(), save_pars = save_pars(all = TRUE),
    chains = 4, iter = 2000, seed = 52, warmup = 1000)

brm(y ~ C * x1, data = d,
    prior = set_prior("student_t(3, 6, 6)", class = "Intercept") + set_prior("student_t(3, 0, 6)", class = "sigma") +
      set_prior("normal(0, 1)", coef = "x1") + set_prior("normal(0, 3)", coef = c("Cd", "Ce")) +
      set_prior("normal(0, 2)", coef = c("Cd:x1", "Ce:x1")),
    chains = 10, iter = 5000, warmup = 1000, save_pars = save_pars(all = TRUE))

brm(data = d, family = poisson,
    bf(count ~ offset(x1) + x2 + x3 + time + x4 + (1|h) + (1|g), autocor = ~ ar(time = time, gr = g, p = 1, cov = T)),
    prior = c(set_prior("normal(0, 1)", class = "Intercept"), set_prior("normal(0, 1)", class = "b"),
              set_prior("cauchy(0, 2)", class = "sd")),
    iter = 10000, warmup = 3000, chains = 4, cores = future::availableCores())

p <- set_prior("normal(0, 3)", class = "b")
f <- bf(y ~ 1 + s(x1, k = 4) + ar(time = time, p = 1, cov = TRUE), sigma ~ x1)
brm(f, data = d, prior = p, cores = 4, chains = 4, iter = 2000, save_pars = save_pars(all = TRUE),
    control = list(adapt_delta = 0.999, max_treedepth = 10))

p <- c(set_prior("normal(0, 2)", class = "b"), set_prior("normal(4, 1.5)", class = "Intercept", lb=0),
       set_prior("student_t(3, 0, 0.5)", class = "sigma"))
brm(y ~ C, data = d, family = "gaussian", prior = p, sample_prior = "yes", save_pars = save_pars(all = TRUE))

p <- c(prior(student_t(4, 0, 2.5), class = "Intercept"), prior(student_t(4, 0, 2.5), class = "b"))
d <- generate(80, 0, 1)
brm(binary ~ x1, data = d, prior = p, family = bernoulli(), chains = 1, save_all_pars = TRUE, sample_prior = TRUE,
    save_dso = TRUE, seed = 6353)

mix <- mixture(gaussian, gaussian)
prior <- c(prior(normal(0, 7), Intercept, dpar = mu1), prior(normal(5, 7), Intercept, dpar = mu2))
brm(bf(y ~ x1 + x2, theta2 ~ x1), d, family = mix, prior = prior, inits = 0, chains = 2)

brm(log(size) ~ log(n) + (1|g) + (1|h), brmsfamily("gaussian"), data = na.omit(d), chains = 4,
    cores = getOption("mc.cores", 1), iter = 3000, warmup = 1500, thin = 5,
    prior =  c(prior(normal(0, 3), "b"), prior(normal(0, 3), "Intercept")))

d <- list(A = as.factor(full$goal), y = as.double(full$rate), x1 = as.double(rescale(full$trial)))
f <- bf(y ~ s(x1, by=A))
brm(f , data=d , chains=6, cores=6)

lmer(y~x1+x2+A+C+B+D + A:x1 + (1|g)+(1|h))

lmer(share ~ x1 + A + B + x2 + (1 | g), data = d)

lmer(y ~ C + (1|g) + (1|h), data = d)

lmer(y~A*C + (1|g),data=d)

lmer(y ~ x1 + A * B + A:B:binary + (1|g), data = d)

lmer(y ~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + C + x9 + (1|g), data = d, REML = FALSE)

lmer(log2(size) ~ (x1 + x2) + A + (1 | g), data = d, subset = log2(size) < log2(4.5), REML = F)

lmer(y ~ C + (1|g), data = d, REML = FALSE)

lmer(exp(first$y) ~ second$A * second$C + (1|second$g) )

lmer(rating ~ C * x1 + A + B + (1|g), data=d)

glmer(binary ~ x2 + x1 + x3 + (1 | g), data = d %>% filter(!is.na(x2)), family = binomial)

glmer(A ~ x1 + (1|g), data = d, family = "binomial")

glmer(binary ~ x1 + x2 + x3 + (1|g), data = d, family = binomial)

glmer(binary~scale(x1)+ scale(I(x1)^2)+ (1|g), data=d, family = "binomial",  weights = size)

glmer(binary ~ C + A + B + k + D + x1 + k:C + (1 | g), data = d, family = binomial(link = "logit"),
      control=glmerControl(optimizer="bobyqa",optCtrl=list(maxfun=2e5)))

glmer(cbind(hits,n-hits) ~ A + B + (1|g), data = d, family = "binomial")

glmer(data = d, (1+count) ~ A * C + (1 | g), family = Gamma(link=identity))

glmer(binary ~ x1 + (1 | g) + (1 | h), data = d, family = binomial)

glmer(binary ~ x1+x2 + (1|g), family=binomial, data=data)

glmer(proportion ~ (x1 + x2) * x3 + (1|g), family = binomial(link = "logit"), weights = n, data = d)

f <- y ~ (x1 + x2 + x3 + x4)^2 + rr(1 + x1 + x4 | g, d=2) + rr(1 + x1 + x2 + x4 | h, d=3)
glmmTMB(f, d, REML=TRUE)

glmmTMB(count ~ x1 + x2 + x3 + x4 + x5 + (1 | g/h), family = nbinom2(link = "log"), data = data,)

glmmTMB(count ~ 1 + (1|g) + (1|g:h), data = d, family = nbinom2)

glmmTMB(size ~ C + x1 + (1|g), data = d, family = Gamma(link = "log"))

glmmTMB(binary ~ x1*A + (1|g), family = "binomial", data = filter(d, C == "c"),
        control = glmmTMBControl(optimizer = optim, optArgs = list(method = "BFGS")))

glmmTMB(binary ~ (x1 + A + B + D)^2 + (1 + x1 | g), family = binomial(link = "logit"), data = d)

glmmTMB(count ~ x1 + time + offset(log(n)), family = nbinom2, data = d)

glmmTMB(data=d, y ~ A * x1)

glmmTMB(count ~ A*B + offset(log(n)) + (1|g), ziformula = ~ A + B,  data=d , family = nbinom1)

glmmTMB(count ~ A + (1 | g), family="poisson", data=d)

full %>% filter(grouping==3) -> d
stan_glmer(cbind(hits, n-hits) ~ A + (A|g) + (1|h), data=d, prior = normal(0,1), prior_intercept = normal(0,1),
           family=binomial, adapt_delta=.99)

stan_glmer(formula=y~1+(1|g), family=gaussian, data=d, seed=349, iter=10000, warmup=2500, thin=5)

stan_glmer(y ~ x1 + x2 + lag(x1) + x3 + lag(x3) + (1 | g), data = d)

stan_glmer(binary ~ x1 + x2 + A + x3 + x4 + x5 + x6 + (1 + x2 | g), data = d, family = binomial(link="logit"),
           prior_intercept = normal(-1.7, 1.5), prior = normal(0, 2.5, autoscale = TRUE),
           prior_covariance = decov(reg = 1, conc = 1, shape = 1, scale = 1), chains = 4, iter = 5000*2, seed = 0417)

stan_glmer(binary ~ (1 + x2 | A), data = d, family = "binomial", prior_intercept = normal(0, 1), prior = normal(0,1),
           iter = 1000, chains = 4)

stan_glmer(binary ~ C + A + x1 + B + D + x2 + x3 + (1|g), data = d, family = binomial, adapt_delta = 0.999)

stan_glmer(cbind(hits, n-hits) ~ C + (1|g), family='binomial', data=d)

stan_glmer(binary ~ 1 + x1 + (1 + x2| A), data = d, family = "binomial", prior_intercept = normal(0, 2),
           prior = normal(0,2), iter = 1000, chains = 4)

selected <- d$A == "a"
d$x1[selected] <- (d$x2[selected] - 1) / 4
stan_glmer(binary~C-1 + (1|g)+(1|h)+(1|k)+(1|g4)+(1|g5), data=d[!selected,], family="binomial", cores=core_count,
           chains=chain_count, iter=iterations, adapt_delta=delta, seed=6023)

stan_glmer(y ~ x1 + (1 + x1|g), data = d, refresh = 0, iter = 10, chains = 1, refresh = 5, seed = SEED)

d$A <- if_else(d$time <= 16, "a", "b")
formula <- bf(y ~ A + x1)
brm(formula, data = d[d$time <= 200,], cores = 4, chains = 4, iter = 2000, save_pars = save_pars(all = TRUE),
    control = list(adapt_delta = 0.999, max_treedepth = 10))

brm(count ~ log(size), data = d, family = 'negbinomial', prior = prior(gamma(0.01, 0.01), class = shape),
    iter = 2000, chains = 4, warmup = 400, file = "models/m")

prior <- prior(normal(0, 1), class = b)
brm(y | se(size, sigma = TRUE) ~ C-1 + (1|g), iter = iter, thin = thin, warmup = warmup, prior= prior,
    control = list(adapt_delta = .975, max_treedepth = 20), data = d, family = gaussian, cores = 20)

f <- bf(rating ~ 1 + x1 + A + mi(y) + mi(y2) + s(x2) + x3 + x4 + mi(x9) + (1 |k) + (1 | g/h),
        family = cumulative("logit")) +
  bf(y | mi() ~ 1 + x1 + A, family = gaussian) + bf(y2 | mi() ~ 1 + x1 + A, family = gaussian()) +
  bf(x9 | mi() ~ 1 + x1 + A + x4, family = gaussian()) + set_rescor(FALSE)
brm(f, data = d,
    prior = c(prior(normal(0, 1.5), class = "Intercept", resp = rating), prior(normal(0, 0.5), class ="b", resp = rating),
              prior(exponential(1), class = "sd", resp = rating),
              prior(student_t(3, 0, 1), class = "sds", coef = s(x2), resp = rating),
              prior(normal(0, 0.5), class="Intercept", resp = y), prior(normal(0, 0.5), class ="b", resp = y)))

brm(formula = binary~ poly(x1,1)+ C+ poly(x2,1)+ poly(x3,1)+ C:poly(x2,1)+ C:poly(x3,1)+ poly(x4,2)+ C:poly(x4,2)+
      (1|g)+(1|h)+(1|k), data=d,family='bernoulli', iter=2000,chains=4,cores=4)

brm(log(size) ~ C, data = d)

try(
  m <- brm(y ~ t2(x1, x2, by = A, k=5, m=1) + t2(x1, x3, by = A, k=5, m=1) + A + s(x1, by = x4, k=5) +
             s(x1, by = x5, k=5) + (1 | g), data = d, family = gaussian(), prior = c(prior(normal(0, 5), class = "b")))
)

brm(binary | weights(size) ~ x1 + x2 + x3, data = d, iter = 2000, chains = 4, warmup = 400,
    family = bernoulli(link = "logit"), file = "models/m")

brm(share|trunc(lb=-1.001, ub=1.001)~x1 + (x1|g) + (1|g:h), data=d, cores=4, control = list(adapt_delta=0.99))

glmmTMB(share ~ C + x1 + A + B + x2 + x3 + (1|g), data = d, family = beta_family())

glmmTMB(n ~ x1 + (1|g) + (1|h), data = d, family = truncated_nbinom2)

glmmTMB(y ~ 1 + A*x1 + x2 + (1|g), family=gaussian(), data = d, REML = TRUE)

d$pos <- numFactor(d$x1, d$x2)
glmmTMB(cbind( binary*n , (1-binary)*n)  ~ -1+x3 + mat(pos + 0 | g), d,family = binomial())

glmmTMB(cbind(hits, misses) ~ x1 + (1|g),data = d,  family = binomial())

glmmTMB(share ~ A * B + (1 + A * B | `0-unit/site`), data = d, family = beta_family(link = "logit"),
  control = glmmTMBControl(optimizer = optim, optArgs = list(method = "BFGS"), profile = TRUE))

glmmTMB(count ~ A + (1|g), zi = ~A, disp = ~x1, data = d, family = nbinom2, doFit = TRUE)

glmmTMB(count ~ x1 + (1 | g) + (1| h), data=d, ziformula=~1, family=poisson)

glmmTMB(count ~ x1 + x2 + x3 + x4 + x5 + x6 + x7, family=nbinom2(), data=d)

brm(formula = count ~ binary + (1 | g), data = d, family = zero_inflated_negbinomial(link = "log"),
  prior = c(prior(normal(0, 5), class = "b"), prior(cauchy(0, 2), class = "sd")), chains = 4, iter = 2000, seed = 123)

brm(formula = y ~ C + A + x1 + k, family = gaussian(), data = d,
    prior = c(set_prior("normal(0, 2.5)", class = "b"), set_prior("normal(16, 4)", class = "Intercept")),
    control = list(adapt_delta = 0.95))

p <- c(set_prior("normal(0, 1)", class = "Intercept"), set_prior("normal(0, 1)", class = "b", coef = "x1"),
       set_prior("normal(-0.5, 1)", class = "b", coef = "Cd"), set_prior("normal(-0.3, 1)", class = "b", coef = "Ce"),
       set_prior("gamma(2, 0.1)", class = "phi"), set_prior("exponential(2)", class = "sd"))
brm(formula = share ~ x1 + C + A + (1 | g), data = d,  family = Beta(link = "logit"), prior = p, iter = 8000,
    warmup = 4000, seed = 1234, control = list(adapt_delta = 0.99, max_treedepth = 15))

d$y <- d$x1 - other$x1
brm(y ~ 1 + (1 | g) + (1 | h), data = d, seed = 42, iter = 4000, file = "cache/m")

V <- vcv(tree, corr = TRUE)
d$x1 <- scale(d$x3)
brm(hits | trials(n) ~ x1 + x2 + (1 | gr(g, cov = V)), data = d, family = binomial(), data2 = list(V = V),
  control = list(adapt_delta = 0.99), chains = 4, iter = 5000, warmup = 1000, thin = 10)

brm(hits | trials(n) ~ 1 + A, prior = c(prior(normal(0, 5), class = Intercept), prior(normal(0, 5), class = b)),
    data = d, family = binomial(link = "logit"), iter = iter)

brm(formula = bf(size ~ a * exp(b * x1), a ~ 1, b ~ 1, nl = TRUE), data = d, family = gaussian(), iter = 2000,
  warmup = 1000, prior = c(prior(normal(1, 0.5), nlpar = "a"), prior(normal(0.1, 0.05), nlpar = "b")), cores = 4)

p <- set_prior("normal(0, 0.2)", class = "b")
brm(hits | trials(n) ~ x1 + C + A + x2 + x3 + x4 + x5 + x6, data = d, family = binomial(), prior = p, iter = 3000)

f <- function(binary, X, seed = 2024) {
  d <- data.frame(binary = as.numeric(binary), X)
  m <- brm(binary ~ ., data = d, family = bernoulli(link = "logit"), prior = set_prior("normal(0, 2.5)", class = "b"),
           refresh = 0, seed = seed)
}

source("custom.R")
brm(formula = bf(size | cens(binary==0) ~ x1+x2+(1|g)), family = sourced_family, stanvars = sourced_code, data = d,
    silent = 2, refresh = 0, warmup = 1000, thin = 10, chains = 1, iter = 11000)

brm(jitter(jitter(n)) ~ C + (1|A), data=d)

brm(y ~ C + t2(x1, x2, by = C), d, chains = 2, refresh = 0)

p = c(set_prior("normal(0, .5)", class = "b"))
brm(bf(count ~ 1 + x1 + C + log(size) + gp(x2, x3, scale = T)), prior = p, family = negbinomial, data =d,
  iter =  1e4, save_all_pars = TRUE, control = list(adapt_delta = .999, max_treedepth = 20), seed = 14, sample_prior = T)

p <- get_prior(y ~C+A+x1+x2+(1+x3|g), data = d, family = gaussian())
brm(y ~C+A+x1+x2+(1+x3|g), data = d, family = gaussian(), prior = p, iter = 6000, warmup = 1500, sample_prior = TRUE)

brm(bf(y ~ x1 + (1|g)), family = gaussian, data = d, cores = 4)

brm(data = d, family = gaussian, bf(y ~ 1 + A + x1 + x2 + x3 + x4 + (1|g), sigma ~ 0 + (1|g)), sample_prior = T,
    prior = c(prior("normal(0, .2)", class = "b"), prior("exponential(1)", class = sd)))

p = c(prior(normal(0,1), class=b), prior(student_t(3, 0, 2.5), class=sigma))
brm(y ~ x1 + C, data = d, family = gaussian(), prior=p, chains = 3, backend = "cmdstanr",
  stan_model_args = list(stanc_options=list("O1")), iter = 5000, warmup = 2500, thin = 2, silent=0)

brm(count ~ A*n + offset(log(size)) + (1|g), data = d, family = zero_inflated_poisson(link = "log", link_zi = "logit"),
    iter = 2000, chain = 2, core = 2, backend = "cmdstanr")

brm(y~ C+(1|g) , data = d, family = gaussian, iter = 8000, cores = 8, seed = 1966)

brm(bf(y ~ y2 + (1|g)) + bf(y2 ~ x1 + (1|g)), data = d)

brm(mvbind(y, y2, x1) ~ A+(1|q|g), data = d, chains = 2, cores = 2, iter = 3500)

brm(y~ binary + x1 + x2 + x3 + x4 + (1+x3 + x4|k), family = "gaussian", data = d, chains = 2, seed = 1234, iter = 4000)

brm(y ~ gp(x1) + x2 + gp(x3) + x4, d, chains = 2)

p <- prior(normal(160, 35), nlpar = "Linf") + prior(student_t(3, 0, 2), nlpar = "K", lb = 0) +
  prior(student_t(3, 0, 2), nlpar = "t0", ub = 0)
brm(bf(size ~ Linf * (1 - exp(-K * (n - t0))), Linf + K + t0 ~ 1, nl = TRUE), data = d, prior = p, iter = 2400)

d$rating <- draws[1,]
brm(rating ~ 0 + Intercept  + C + A + (1|g), data = d, family=categorical(), cores = 4)

p <- prior(normal(0, 1))
brm(y ~ x1, data = d, prior = p)

brm(count ~ C + (1|g) + (1|h), data = d,family = poisson(link = "log"),
    prior = prior(normal(0,1), class = b) + prior(cauchy(0,2), class = sd), chains = 2, cores = 6, iter = 2000)

brm(formula = binary ~ x1 + x2 + x3, data = d, family = bernoulli(),
  prior = c(set_prior("student_t(3, 0, 2.5)", class = "Intercept"), set_prior("normal(0,5)", class = "b"),
    set_prior("normal(0,5)", class = "b", coef = "x2"), set_prior("normal(0,5)", class = "b", coef = "x3")),
  warmup = 2000, iter = 4000)

f <- function(sims, cores, iter, thin) {
  d <- dplyr::filter(sims, B %in% c("p", "q"))
  m <- brms::brm(y ~ (A * B) + (1 | g), data = d, cores = cores, iter = iter, thin = thin)
}

d$x1 = as.vector(scale(d$x2))
brms::brm(count ~ x1*A + (1 | g), family = poisson, iter = 4000, control = list(adapt_delta = 0.8, max_treedepth=15),
          data = d)

brms::brm(y ~ x1 + n, data = d, refresh = 0)

V <- ape::vcv.phylo(phy = tree, model = "Brownian")
brms::brm(log(size) ~ scale(x1) + (1|gr(g, cov = V)) + (1|h), data = d, family = gaussian(), data2 = list(V = V))

f1 <- bf(y ~ 1 + A + B + (-1 + A|q| g) + (1 | h),  sigma ~ -1 + A) + gaussian()
f2 <- bf(y2 ~ 1 + A + D + (-1 + A|q| g) + (1 | h),  sigma ~ -1 + A) + gaussian()
f3 <- bf(x1 ~ 1 + A + D + (-1 + A|q| g) + (1 | h), sigma ~ -1 + A) + gaussian()
brms::brm(f1 + f2 + f3 + set_rescor(TRUE), data = d, iter = 6000, warmup = 2000, save_pars = save_pars(),
          file = "./m", file_refit = "on_change")

brm(bf(count ~  x1, zi ~ x2 ), data = d, family = zero_inflated_poisson(), cores = getOption("mc.cores", 4L))

brm(bf(y ~ a - (a - b) * exp(-c * x1), a + b + c ~ 1 + (1 | g), nl = TRUE), data = d[g!="s3"], warmup = 500, iter = 600)

brm(bf(y | mi(size) ~ mi(y2)*x1 + (1|p|g) + ar(time = time, gr = h), family = "student") +
    bf(y2 | mi(share)  ~ x2 + x3 + (1|p|g) + ar(time = time, gr = h), family = "student") + set_rescor(FALSE),
    save_all_pars = TRUE, save_mevars = TRUE, data = d)

p <- c(prior(normal(0, .75), class = "Intercept"), prior(normal(0, 1), class = "sd"), prior(normal(0, 1), class = "sigma"))
brm(bf(y ~ 1 + (1 + binary | A*B*C*D)), data = d, prior = p, family = gaussian(), backend = "cmdstanr", refresh = 500)

brm(bf(count ~ scale(log(size)) + C), data = d[d$C!='e',], family="negbinomial", chains=3, init=0, iter=10^5)

p <- prior(normal(0, 1), nlpar = "linf") + prior(normal(0, 1), nlpar = "r") + prior(normal(0, 1), nlpar = "t0")
brm(bf(size ~ exp(linf) * (1 - exp(-exp(r)*(n-t0))), linf ~ 1 + A, r ~ 1 + A, t0 ~ 1 + A, nl = TRUE),
    data = d, prior = p, iter = 1, chains = 3, cores = 3)

brm(bf(y ~ s(x1, k=5, bs="cr") + (1|g)), data = d, family = gaussian(), seed = 40, iter = 4000, warmup = 1000, thin = 10)

brm(bf(count ~ log(size)*C + log(share)*C + log(n)*C), data=d, chains=2, inits=0, iter=10^5)

lmer(y ~ A + (1|g), data = d, REML = FALSE)

lmer(y ~ x1 + (1|g), REML = FALSE, data = d)

lmer((1/size) ~ A + B + C + C:A + C:B + (1|g), d, REML = F)

lmer(y ~ n + (1|g), d)

lmer(y ~ A + (1 | g/h), data = d)

s <- function(x) scale(x)
lmer(y ~ s(I(x1^3)) + s(I(x1^2)) + s(x1) + A + x2 + x3 + (1|g), data=d[d$B=='p',])

d$g %<>% as.factor()
lmer(sqrt(size)~C+(1|g), data=d)

lmer(y ~ x1 + I(x1^2) + x2 + x2:x1 + (1+x1|g),data=d)

lmer(y ~ x1 * binary + (1 | g), data = d, REML = FALSE)

contrasts(d$C) = cbind("c.vs.d"=c(1,0,0),"e.vs.d"=c(0,0,1))
lmerTest::lmer(rating ~ A*B*C + (1+C|g) + (1+C|h), data=d,REML=FALSE)

lmerTest::lmer(y ~ x1 + (1 | g) + (1|h) + (0 + x1 | g), data = d)

lmerTest::lmer(y ~ x1 + (1 | g), data = d)

lmerTest::lmer(y ~ relevel(C, ref="d")+x1+(1|g), data = d)

X <- cbind(intercept = 1, basis)[, which(coefficients != 0)]
lmerTest::lmer(y ~ A*B + (1|g) + X, data = d, REML = FALSE)

lmer(y~A*(scale(x1))+scale(x2)+C+scale(x3)+k+(1+A|g),data=d)

lmer(y~x1+x2+x3+x4+x5+x6+x7+x8+x9+(1+x2|g),data=d)

d$y <- 25 + other$x1 + 1.2*other$x2 + error
lmer(y ~ x1 + x2 + (1|g) + (1| h), data=d)

lmer(y~C*x1+(1|g), data=d)

lmer(y~`0-unit/site` +(1|g),data=d)

lmer(share~A+(A*B)+x1+B+(1|B:k), data=d)

lmer(y ~ A*B + (1|g) + (1|h)+ (1|A:h) , data = d,REML = F)

d$g<-as.factor(d$g)
lmer(y ~ A + x1+(1|g), family=gaussian,data=d)

lmer(y~x1 +x2  + x3+x4 +(x1+x2|g),data=d)

glmer(binary ~ A*x1 + (1|g), data = d, family = "binomial", control = glmerControl(optimizer = "bobyqa"))

attach(d)
glmer(count ~ x1+x2+x3+(1|g)+offset(log(size)), family=poisson,data=d,nAGQ=50)

glmer(data = d, (1+count) ~ A * C + (1 | g), family = Gamma(link=identity))

glmer(cbind(hits,misses) ~ A + (1|g), data = d, family = binomial)

glmer(binary ~ A  + B + (1|g) + (1|g:h), d, family = binomial(logit))

glmer(binary ~ x1 + x2 + x3 + x4 + (1 + x1 | g) + (1 + x3 | h), data = d, family = "binomial")

glmer(formula= binary ~ x1+ x2 + n+ (1|g)+ (1|h), data=d[rating==4,], family= "binomial")

glmer(count ~ A + C + B + (1|C/g) , data = d, family = poisson)

glmer(count ~ x1 + x2 + C + (1 | g), family="poisson", offset = log(n), data = d)

glmer(binary ~ x1 + x2 + A + (1|g), family = binomial, data = d)

glmer(binary ~ as.numeric(C) + (1|g), family='binomial', data=d)

d$A = factor(d$A)
if (file.exists(path)){
  load(path)
} else{
  m = glmer('binary ~ x1*x2 + (x1*x2 | g)', d, family = binomial)
}

glmer(binary~(1|g)+(1|h), data=d[d$rating==1,], family=binomial(link="logit"))

glmer(binary ~ x1 + (1| n),d, family = binomial, na.action = "na.fail")

results = replicate(count, {
  m = glmer(cbind(hits, misses) ~ (1 | g), data = d, family = binomial)
})

glmer(cbind(hits, n) ~ x1 + (1 | k), family = binomial, data = d)

contrasts(d$C) = cbind("c.vs.rest"=c(2/3,-1/3,-1/3),"d.vs.e"=c(0,1/2,-1/2))
glmer(flag ~ C * x1 * x2 + (1|g) + (1+x1|h), family="binomial",data=d)

glmer(data = d, binary ~ (1|g) + C * A, family = binomial)

glmer(binary ~ 1 + A * B * x1 * D + (1|g) + (1|h), data = d, family = binomial(link = 'logit'))

glmer(count ~ x1 + I(x1 ^ 2) + A:x1 + A:I(x1^2) + x2 + (1 + x1 | g), data = d, family = poisson,
      control = glmerControl(tol = 1e-12), nAGQ = 0, na.action = na.omit)

glmer.nb(count ~ A + C + (1|g/k), data = d)

glmer.nb(n ~ 1 + (1|k), data = d)

glmer.nb(count ~ flag + offset(log(n)) + (1 | g) + (1 | h), data = d)

glmer.nb(count ~ A + B + x1 + (1|g), data = d)

glmer.nb(count ~ x1 + x2 + x3 + x4 + x5 + (x1 | g), data = d)

glmer.nb(count ~ x1 + x2 + x3 + (1|g), data=d)

glmer.nb(n ~ A + (1|g), data = d)

glmer.nb(count ~ rating + (1|g) + (1|h), data=d)

glmer.nb(data = d, formula = round(size + 1) ~ (1 | g) + ( 1 + flag | h) + x1 + flag, nAGQ = 0)

stan_glmer(y~(x1|g)*A, data = d)

stan_glmer(binary ~ (1 + x1 | k), data = d, family = "binomial", prior_intercept = normal(0, 1), prior = normal(0,1),
           iter = 1000, chains = 4)

stan_glmer(count ~ I(time-1996) + (1|g/k) + (1|h), data = d, family = poisson, cores = 4, adapt_delta = 0.99)

stan_glmer(count ~ x1 + (n|g) + A*n + (1|h) , data = d,  family =neg_binomial_2(link="log"))

stan_glmer((y>2) ~ x1 + (1 | k) + (1 + x1 | h), data = d, family = binomial, iter = 500, chains = 2)

stan_glmer(y ~ A + log(size) + (1| g/k), na.action = "na.omit", data = d, prior = student_t(df = 7),
  prior_intercept = student_t(df = 7), chains = CHAINS, iter = ITER, warmup = WARM, control=list(adapt_delta=delta))

f <- cbind(hits, n - hits) ~ (1 | k) + (1 | g)
p <- normal(0, 2.5, autoscale = TRUE)
stan_glmer(formula = f, data = d, family = binomial(link = "logit"), prior = p, prior_intercept = p, adapt_delta = 0.95)

stan_glmer(count ~ x1 + (1 | g), data = subset(d, A == "a"), family = neg_binomial_2, prior = normal(0, scale = 2.5),
           prior_intercept = normal(0, scale = 10), seed = SEED, iter = 5000)

stan_glmer(y ~ n + (1 | g), data=d, refresh=0)

stan_glmer(log(size) ~A*C +(1|g/k), na.action = "na.omit", data = d, prior = student_t(df = 7),
  prior_intercept = student_t(df = 7), iter = ITER, control=list(adapt_delta=delta), QR = TRUE)

stan_lmer(y ~ x1 + I(x1^2) + A + x1:A + I(x1^2):A + x2 + A:x2 + x3:x2 + x3:A:x2 + (1 + x2 | g),
          chains = 4, warmup = 1000, thin = 5, iter=6000, data = d)

stan_lmer(y ~ x1 + x2 + x3 + x1*x2 + x1*x3 + x2*x3 + (x1 + x2 + x3 + x1*x2 + x1*x3 + x2*x3 | g) +  (1|k), data = d)

d <- d %>% mutate(across(where(is.integer), as.factor))
stan_lmer(y ~ C + (1|g), data= d, seed= 111)

stan_lmer(y ~ A + B + C + (1 | g), data = d, prior = normal(0, 1), prior_intercept = normal(0, 1), refresh = 500)

stan_lmer(y ~ A + (1 | g), data = d, seed = 350)

stan_lmer(y ~ 1 + x1 + x2 + (1 + x1 + x2 | g), d, prior_intercept = normal(location = 0, scale = 2),
          prior_covariance = decov(concentration = 0.5, shape = 2, scale = 2), prior_aux = cauchy(), adapt_delta = 0.995)

stan_lmer(y ~ x1 + (1 | g) + (1 | h), data = d, chains = getOption("mc.cores"), iter = 2000, warmup = 1000)

glmmTMB(count ~ x1 * A + x2 + x1:x2 + (x1|g), data = tables[[3]], family = nbinom12(link = "sqrt"))

glmmTMB(binary ~ scale(x1) * A + scale(x2) + scale(x3) + (1 + poly(x1, 2) | g), family = binomial, data = d,
        REML = TRUE, control = glmmTMBControl(parallel = 15))

glmmTMB(binary ~ x1 + x2 + x3 + (1|g) + (0+x1|g) + (0+x2|g) + (0+x3|g), family=binomial(), data=d)

glmmTMB(count ~ 1 + (1|A) + (1|k) + (1|h) + (1|g), data = d, family = nbinom2)

glmmTMB(count ~ log(size) * x1  + x1 * A + + (1|g), family = "nbinom1", data = d[C == "d"])

f <- function(d,x,y){
  d$x1 <- d[,names(d)==x]
  m <- glmmTMB(y ~ 1 + (1|g), data=d)
}

glmmTMB(count ~ x1 * A + (1 + x1 | g), data=d, family=nbinom2(link="log"))

glmmTMB(binary~C*x1+(1|g)+(1|k), family="binomial", data = d)

glmmTMB(y ~ k + rr(0 + k | g,3) + A, data=d, control=glmmTMBControl(optCtrl=list(iter.max=1000,eval.max=1000)))

full <- share ~ x1 + x2 + x3 + x4 + (1|g)
f <- update(full, ~ . - x1 - x2- x3)
glmmTMB(f, data=d, glmmTMB::beta_family())

brm(formula = y ~ - 1 + x1 + x2, data = d, family = gaussian, warmup = 2000, iter = 4000, save_all_pars =T,
    control = list(adapt_delta = 0.99), seed = 12345)

f <- bf(y ~ 1 + s(x1, k = 4) + ar(time = time, p = 1, cov = TRUE), sigma ~ x1)
brm(f, data = d, iter = 2000, save_pars = save_pars(all = TRUE), control = list(adapt_delta = 0.999, max_treedepth = 10))

d <- d[complete.cases(d), ]
brm(size ~ x1+ x2+ binary*x3+ binary*x4+ binary*x5+ (1|g), data=d, family = lognormal(),
    prior = c(set_prior("normal(0,2)", class = "b")), warmup = 1000, iter = 5000, control = list(adapt_delta = 0.95))

brm(y | se(size) ~ 1 + (1 | n), data = d, iter = 4000, warmup = 1000, control = list(adapt_delta = 0.999, max_treedepth=20))

brm(factor(rating, ordered = TRUE) ~ x1 + x2, data = d, family = cumulative(link = "logit"))

f2 <- brms:: bf(binary ~ x1, family = bernoulli())
f3 <- brms:: bf(rating ~ x1 + binary, family = cumulative())
brm(f3 +f2  + set_rescor(FALSE), data=d, cores=4, chains=2)

brm(binary ~ (x1 * x2) + (x3 * x4) + x5 + x6 + (1 + x1 + x3 + x2 + x4 + x5 + x6 | g), data = d, family = "bernoulli",
    iter = 10000, file = here::here("fits", "m"))

p <- c(prior(normal(0, 1), class = "b"))
brm(y ~ C*A*B + (1 | g), data = d, prior = p, save_all_pars = TRUE, sample_prior = TRUE, cores = core_count)

brm(data = d, formula = y ~ binary + (binary|g) + (binary|h) + (binary|k), chains = 4, cores = 4)

brm(size | vreal(n, x1, x2) ~ 1, data = d, stanvars = sourced_code, family = sourced_family(), chains = 1, iter = 10)

defaults = get_prior(data = d, binary ~ (C*A | g + h) + x1 + x2 + x3 + x4, family = bernoulli(link = "probit"))
p = defaults
if (settings$load_fit) {
  m = read_rds(path)
} else {
  m = brm(data = d, binary ~ (C*A | g + h) + x1 + x2 + x3 + x4, family = bernoulli(link = "probit"), prior = p,
          backend = "cmdstanr", silent = 0, refresh = 50, threads = threading(3), control = list(adapt_delta = 0.99))
}

f = bf(binary ~ 0 + Intercept + x1, family = bernoulli('logit'))
p = c(prior(normal(0.0, 10), class = "b", coef = "x1"), prior(normal(0.0, 10), class = "b", coef = "Intercept"))
brm(f, prior = p, data = d, sample_prior = "only", backend = 'cmdstanr')

lmer(share ~ C + (1 | g), data = d)

lmer(y ~ x1 + (1|k), d)

lmer(log(size+1) ~ x1 + x2 + x3 + C + x1:C + x2:C + (1|g), data = d)

lmer(y ~ C*x1 + (1|g/h) + (1|k), d)

lmer(y ~ A*B + D + x1  + x2+ x3+ x4+ x5 + (A*x5|g) + (1|h), data = d, control=control)

lmer(y ~ x1 + x2 + (x1| n),d,REML=T)

lmer(y ~ x1 + x2 + x3*C + x4 + x5+ (1|g), data=d |> filter(C %in% c("c", "e")))

lmer(log(size) ~ x1 + x2 + (1|A/C/k/h), data=d)

lmer(y~C+(1| g), data= d)

lmer(y~-1+C+x1 + x2 + x3 + x4+ n + C:x1 + C:x2 + C:x3 + C:x4 + (1|g), data=d, weights=size)

block<-as.factor(d$n)
lmer(y~A+(1|block)+(1|k)+(1|k:A), data=d)

d<-subset(all,subset=g!="s1"&g!="s2")
lmer(y~x1+(x1|g),data = d)

lmer(y~x1*x2+x2*x3+x4+A+x5+(1|g)+(1|h),data=d)

lmer(y~C*A*B*D+(1|k), data=d, REML=FALSE)

lmer(y~A*B*C + (1|k)+ (1|A:k) +(1|k:C)+ (1|C:A:k), REML=F, d)

d<- all[all$A == 'a',]
lmer(y ~ x1 + B  + (1|g) + (1 | g:h), d)

lmer(y~1+(A*x1|g), data =d, REML = F )

lmer(y~x1+x2+x3+x4+x5+x6+x7+x8+x9+(1|g), data=d)

glmer(binary~C + (1|g) , family="binomial", control=glmerControl(optimizer="bobyqa",optCtrl = list(maxfun=5000)), data=d)

glmer(as.factor(binary) ~ x1*x2 + x3+(1+x1+x3|g) + (1|h), data = d, family=binomial, na.action = na.omit,
      glmerControl(optimizer='bobyqa', optCtrl=list(maxfun=400000)))

x1 <- round(runif(72, 40, 100))
binary <- rbinom(72, 1, plogis(-40 + 0.5 * x1))
glmer(binary ~ x1 + (1 | g), family = binomial)

glmer(binary ~ x1 * x2 * A * x3 * x4 * x5 * x6 + (1 + x1|g) + (1 + x1|h), d, family = binomial(logit), nAGQ = 0)

glmer(A ~ B +  x1 + x2*B + x3 + (binary|g) , family=binomial, data=d)

glmer(proportion ~ A * B + (1|g), data = d, family = binomial(link = "logit"), weights = n)

glmer(count ~ x1 + x2 + (1|g), data = d, family = poisson)

glmer(binary ~ C + A + B + (1 | g) + (1 | g:rating), family = binomial, data = d)

glmer(binary ~ x1*x2 + (1 + x1|g) + (1|h), data = d, family=binomial, na.action = na.omit,
      glmerControl(optimizer='bobyqa', optCtrl=list(maxfun=400000)))

glmmTMB(count ~ x1 + C + (1|g) + (1|h), family = nbinom2, data = d)

glmmTMB(count ~ C + A + B + D + (x1 | g),offset=log(d$size),data=d,family=nbinom2(link="log"))

glmmTMB(cbind(hits, misses) ~ x1 + (1|g), data = d, family=betabinomial)

glmmTMB(y ~ x1 + binary:x1 + flag:x1 + binary:flag:x1 + (1|k), data = d)

glmmTMB(size ~ A * B + (1|g:C), family = Gamma(link='log'), data=d)

glmmTMB(count ~ A + (1|g), ziformula = ~1, data = d, family = nbinom1)

d$g <- as.factor(as.numeric(as.factor(d$h)))
d$A <- as.factor(d$A)
d <- d[,-1]
glmmTMB(y~A+(1|g),family=gaussian(),data=d)

d[is.nan(d)] <- 0
glmmTMB(count ~ A + C + A*C + (1|g) + (1|h) + (1|k), data = d, family = nbinom2, ziformula = ~A*C)

all %>% filter(rating==3) -> d
stan_glmer(cbind(hits, n-hits) ~ A + (A|g) + (1|h), data=d, prior = normal(0,1), prior_intercept = normal(0,1),
           family=binomial, adapt_delta=.99)

stan_glmer(formula=y~1+(1|g), family=gaussian, data=d, seed=349, iter=10000, warmup=2500, thin=5)

stan_glmer(binary ~ x1 + x2 + flag + x3 + x4 + (1 + x2 | k), data = d, family = binomial(link="logit"),
  prior_intercept = normal(-1.7, 1.5), prior = normal(0, 2.5, autoscale = TRUE),
  prior_covariance = decov(reg = 1, conc = 1, shape = 1, scale = 1), chains = 4, iter = 5000*2)

stan_glmer(binary ~ C + A + x1 + B + D + flag + (1|g), data = d, family = binomial, adapt_delta = 0.999)

stan_glmer(cbind(hits, n-hits) ~ C + (1|g), family='binomial', data=d)

stan_glmer(binary ~ 1 + x1 + (1 + x2| k), data = d, family = "binomial", prior_intercept = normal(0, 2),
           prior = normal(0,2), iter = 1000, chains = 4)
