# htsnet train --config ucsd_ped1 --data UCSD_PED1 --out runs/ped1
# htsnet table --config ucsd_ped1 --data UCSD_PED1 --out runs/table
# The defaults, two facts about the data, and the table's rows. docs/results.md has the figures.
fps: 10
part: UCSDped1
table:
  variants:
    - {name: HTSNet with video labels, protocol: weak-cv}
    - {name: The same without L_I, protocol: weak-cv, settings: {weak.indirect: 0}}
    - {name: HTSNet as printed (paper.yaml), protocol: weak-cv, config: paper}
