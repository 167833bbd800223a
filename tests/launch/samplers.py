from optuna.samplers import RandomSampler


class SequentialSampler(RandomSampler):
    """Samples the Nth choice of each categorical parameter in trial N."""

    def sample_independent(self, study, trial, param_name, param_distribution):
        return param_distribution.choices[trial.number]
