# The built-in materials. Densities are in g/cm3, and compositions in percent by mass.

vacuum: { density: 0, composition: { H: 100 } }
# Air and soft tissue as AAPM TG-195 gives them.
air: { density: 0.001205, composition: { C: 0.0124, N: 75.5268, O: 23.1781, Ar: 1.2827 } }
soft-tissue:
  density: 1.03
  composition: { H: 10.5, C: 25.6, N: 2.7, O: 60.2, Na: 0.1, P: 0.2, S: 0.3, Cl: 0.2, K: 0.2 }
water: { density: 1.0, composition: { H: 11.1894, O: 88.8106 } }
pmma: { density: 1.19, composition: { H: 8.0538, C: 59.9848, O: 31.9614 } }
# ICRP 110's mineral bone.
bone:
  density: 1.92
  composition: { H: 3.6, C: 15.9, N: 4.2, O: 44.8, Na: 0.3, Mg: 0.2, P: 9.4, S: 0.3, Ca: 21.3 }
# ICRU 44's cortical bone, and its lung when inflated.
cortical-bone:
  density: 1.92
  composition: { H: 3.4, C: 15.5, N: 4.2, O: 43.5, Na: 0.1, Mg: 0.2, P: 10.3, S: 0.3, Ca: 22.5 }
lung:
  density: 0.26
  composition: { H: 10.3, C: 10.5, N: 3.1, O: 74.9, Na: 0.2, P: 0.2, S: 0.3, Cl: 0.3, K: 0.2 }
aluminium: { density: 2.699, composition: { Al: 100 } }
titanium: { density: 4.54, composition: { Ti: 100 } }
iron: { density: 7.874, composition: { Fe: 100 } }
copper: { density: 8.96, composition: { Cu: 100 } }
tungsten: { density: 19.3, composition: { W: 100 } }
lead: { density: 11.35, composition: { Pb: 100 } }
