"""d3rlpy's sampling and update, without the logging that its `fit` adds. OPTION is "compile" or "eager"."""

import d3rlpy
import race

algo, log, option = race.arguments()
data = d3rlpy.dataset.MDPDataset(
    log["observations"], log["actions"], log["rewards"], terminals=log["terminations"], timeouts=log["truncations"]
)
device = f"{race.DEVICE}:0"
shared = {"batch_size": race.BATCH, "compile_graph": option == "compile"}  # its default networks are the race's
if algo == "fqe":
    policy = d3rlpy.algos.TD3PlusBCConfig().create(device)
    policy.build_with_dataset(data)
    learner = d3rlpy.ope.FQE(policy, d3rlpy.ope.FQEConfig(**shared), device)
else:
    configs = {
        "bc": d3rlpy.algos.BCConfig,
        "td3bc": d3rlpy.algos.TD3PlusBCConfig,
        "iql": d3rlpy.algos.IQLConfig,
        "cql": d3rlpy.algos.CQLConfig,
        "cql-discrete": d3rlpy.algos.DiscreteCQLConfig,
    }
    fixed_weight = {"alpha_learning_rate": 0.0} if algo == "cql" else {}  # like ours; tuning it is more work
    learner = configs[algo](**shared, **fixed_weight).create(device)
learner.build_with_dataset(data)
race.serve(lambda: learner.update(data.sample_transition_batch(race.BATCH)))
