# htsnet table --config ucf_crime --data UCF_CRIME_FEATURES --out runs/ucf
# The defaults, and the table's rows. docs/results.md has the figures.
table:
  variants:
    - {name: Without L_I, settings: {weak.indirect: 0}, seeds: 3}
    - {name: Without label cleaning, settings: {weak.trust: 0}, seeds: 3}
    - {name: HTSNet as printed (paper.yaml), config: paper}
