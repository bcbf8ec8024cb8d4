"""Train a LoRA adapter on an SFT mix.

    accelerate launch --quiet recipes/lora_sft.py                    # the demo's small recipe
    accelerate launch --quiet recipes/lora_sft.py --config my.yaml   # or give settings as flags; see --help

`toolkit init` gives you a copy to change. The adapter's manifest records the settings, and knows nothing
of changes to this code, so train every arm of a comparison with the same script.
"""

import sys

import toolkit


def main(argv: list[str]) -> None:
    # The console answers --help, shows progress, and turns bad input into one message.
    with toolkit.training_console(argv) as console:
        # 1. Read the settings: the defaults, then the --config file, then the flags.
        recipe = toolkit.load_recipe(argv=argv)
        if recipe.run.dry_run and not recipe.run.dataset:
            console.show(recipe, toolkit.estimate_memory(recipe))
            return

        # 2. Tokenise the mix, audit its template and loss mask, and fix which rows each step trains on.
        #    No weights are loaded yet, so a mistake shows early.
        plan = toolkit.prepare_training(recipe, progress=console.progress)
        if recipe.run.dry_run:
            console.show(recipe, toolkit.estimate_training(plan))
            return

        with toolkit.TrainingRun(plan, progress=console.progress) as run:
            # 3. Load the base model, and build TRL's SFTTrainer, which puts LoRA on it.
            model = run.load_model()
            trainer = run.build_trainer(model)

            # 4. Train, from the last checkpoint if an earlier run was killed.
            #    To watch the run with code of your own, call trainer.add_callback(...) first.
            trainer.train()

            # 5. Save the adapter, with its tokenizer, its template and its manifest.
            result = run.save(trainer)
        console.show(recipe, result)


if __name__ == "__main__":
    main(sys.argv[1:])
