from headway.cli import main

main(prog_name="headway")
