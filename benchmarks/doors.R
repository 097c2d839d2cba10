# R's side of doors.py. An audit is set beside R's default fit and summary.

save_frame <- function(csv, path) { saveRDS(read.csv(csv), path); path }

time_reading <- function(path) timed(function() if (endsWith(path, ".rds")) readRDS(path) else read.csv(path), nrow)

time_task <- function(model, task) {
  data <- as_frame(model$columns)
  formula <- as.formula(model$formula)
  refit <- function() do.call(lme4::lmer, list(formula, data))
  fit <- refit()
  described <- function(fit) capture.output(print(summary(lmerTest::as_lmerModLmerTest(fit))))
  if (task == "fit") return(timed(refit, logLik))
  timed(switch(task,
    summary = function() described(fit),
    ranef = function() lme4::ranef(fit),
    predict = function() predict(fit, data, allow.new.levels = TRUE),
    simulate = function() simulate(fit, 100),
    profile = function() confint(fit, "week", quiet = TRUE),
    bootstrap = function() lme4::bootMer(fit, lme4::fixef, 10),
    audit = function() described(refit())), function(result) NA)
}
