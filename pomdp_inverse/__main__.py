from pomdp_inverse.cli.main import main

if __name__ == "__main__":
    main()
