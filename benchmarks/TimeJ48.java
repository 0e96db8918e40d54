import weka.classifiers.trees.J48;
import weka.core.Instances;
import weka.core.converters.ConverterUtils.DataSource;

/** Prints the best of several times, in seconds, that J48 takes to fit a CSV file whose last column is the class. */
public class TimeJ48 {
    public static void main(String[] arguments) throws Exception {
        Instances rows = DataSource.read(arguments[0]);
        rows.setClassIndex(rows.numAttributes() - 1);
        long best = Long.MAX_VALUE;
        for (int run = 0; run < 5; run++) {
            long start = System.nanoTime();
            new J48().buildClassifier(rows);
            best = Math.min(best, System.nanoTime() - start);
        }
        System.out.println(best / 1e9);
    }
}
